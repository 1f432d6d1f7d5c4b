package goal

import "github.com/spotd-project/spotd/internal/record"

// Outdated reports whether an instance is to be replaced, whatever the target.
func Outdated(d *record.Draft, m *record.Member) bool {
	return !m.Current() || isDue(d, m)
}

// isDue reports whether an instance is to be replaced even if it is up to date.
func isDue(d *record.Draft, m *record.Member) bool { return m.Instance.RetireRequested || d.Aged(m) }
