package cli

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/manifest"
)

// span is a flag that takes a length of time.
type span struct {
	// value is nil if the flag was not given.
	value *durationpb.Duration
	typed string
}

func addSpan(cmd *cobra.Command, name, usage string) *span {
	s := &span{}
	cmd.Flags().Var(s, name, usage)
	return s
}

func (s *span) String() string { return s.typed }
func (*span) Type() string     { return "duration" }

func (s *span) Set(text string) error {
	d, ok := manifest.ParseSpan(text)
	if !ok || d < 0 {
		return errors.New("use a length of time with its unit, such as 90m, 2h or 7d")
	}
	s.value, s.typed = durationpb.New(d), text
	return nil
}

// moment is a flag that takes a time, or how long ago it was.
type moment struct {
	// value is nil if the flag was not given.
	value *timestamppb.Timestamp
	typed string
	// zone is that of a time with no offset. If it is nil, that is the local one, since that is how spotcli prints times.
	zone *time.Location
	// isDate is set if it was given as a date alone.
	isDate bool
}

func addMoment(cmd *cobra.Command, name, usage string) *moment {
	m := &moment{}
	cmd.Flags().Var(m, name, usage)
	return m
}

func (m *moment) String() string { return m.typed }
func (*moment) Type() string     { return "time" }

func (m *moment) Set(text string) error {
	m.typed = text
	if ago, ok := manifest.ParseSpan(text); ok && ago >= 0 {
		m.value = timestamppb.New(time.Now().Add(-ago))
		return nil
	}
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, cmp.Or(m.zone, time.Local)); err == nil {
			m.value, m.isDate = timestamppb.New(t), layout == time.DateOnly
			return nil
		}
	}
	return errors.New("use how long ago, such as 90m or 7d, or a date or time, such as 2050-01-31 or 2050-01-31T09:00:00Z")
}
