// Package view words the API's messages for people. It is pure: messages and
// the time go in, lines come out.
package view

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/spec"
)

// View is how and when something is shown.
type View struct {
	screen.Palette
	// Now is what ages are counted from. Times are shown in its zone.
	Now time.Time
}

// Enum spells a value as a spec file does, or as its number if it comes from a
// newer daemon. It is empty for an unspecified value.
func Enum(e protoreflect.Enum) screen.Text {
	switch value := e.Descriptor().Values().ByNumber(e.Number()); {
	case e.Number() == 0:
		return ""
	case value != nil:
		return screen.Plain(spec.EnumName(value))
	}
	return screen.Format("%d", int32(e.Number()))
}

// Count writes "1 instance" or "2 instances".
func Count[N int | int32](n N, noun string) screen.Text {
	if n != 1 {
		noun += "s"
	}
	return screen.Format("%d %s", n, noun)
}

// Span writes a length of time as exactly as a person cares about it.
func Span(d time.Duration) screen.Text {
	switch d = max(d, 0); {
	case d < 2*time.Minute:
		return screen.Format("%ds", int(d.Seconds()))
	case d < 2*time.Hour:
		return screen.Format("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return screen.Format("%dh", int(d.Hours()))
	}
	return screen.Format("%dd", int(d.Hours()/24))
}

// Dollars keeps the digits that tell small Spot prices apart.
func Dollars(amount float64) screen.Text {
	if amount < 0 {
		return "-" + Dollars(-amount)
	}
	if amount > 0 && amount < 0.1 {
		return screen.Format("$%.4f", amount)
	}
	return screen.Format("$%.2f", amount)
}

// Amount writes a capacity, which weights can make fractional.
func Amount(capacity float64) screen.Text {
	return screen.Plain(strconv.FormatFloat(math.Round(capacity*100)/100, 'f', -1, 64))
}

// Bar draws part of a whole. It is full only if the part is.
func Bar(part, whole float64, width int) screen.Text {
	filled := width
	if part < whole {
		filled = max(0, int(part/whole*float64(width)))
	} else if whole == 0 && part == 0 {
		filled = 0
	}
	return screen.Plain(strings.Repeat("█", filled) + strings.Repeat("░", width-filled))
}

func (v View) age(t *timestamppb.Timestamp) screen.Text {
	if t == nil {
		return ""
	}
	return Span(v.Now.Sub(t.AsTime()))
}

func (v View) ago(t *timestamppb.Timestamp) screen.Text { return around("", v.age(t), " ago") }

// around is empty if t is.
func around(before, t, after screen.Text) screen.Text {
	if t == "" {
		return ""
	}
	return before + t + after
}

// when is t if the condition holds, and otherwise empty.
func when(condition bool, t screen.Text) screen.Text {
	if condition {
		return t
	}
	return ""
}

// cell keeps an empty value from shifting the columns that awk sees.
func cell(s string) screen.Text { return screen.Plain(cmp.Or(s, "-")) }

func list(items []string) screen.Text { return screen.Plain(strings.Join(items, ", ")) }
