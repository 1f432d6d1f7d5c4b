package goal

import "github.com/spotd-project/spotd/internal/record"

// Outdated reports whether an instance is to be replaced, whatever the target.
func Outdated(d *record.Draft, m *record.Member) bool {
	return !m.Current() || m.Instance.RetireRequested || d.Aged(m)
}
