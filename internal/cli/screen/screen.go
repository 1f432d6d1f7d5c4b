// Package screen is the only way from spotcli to a terminal.
//
// Names, tags and EC2's messages are other people's text. Everything that this
// package prints is of type [Text], and the ways to make a Text from a variable
// all escape control characters, so the only sequences that reach a terminal
// are spotcli's own.
package screen

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// Text is one line, or part of one, that is safe to put on a terminal. Make it
// with [Plain] or [Format]; convert only constants.
type Text string

func unsafeRune(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape replaces each unsafe character, and each byte that is not UTF-8.
func escape(s string, replacement func(rune) string) string {
	var b strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		if ' ' <= s[i] && s[i] <= '~' { // as nearly all are
			i++
			continue
		}
		if copied == 0 {
			b.Grow(len(s))
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		b.WriteString(s[copied:i])
		if unsafeRune(r) {
			b.WriteString(replacement(r))
		} else {
			b.WriteRune(r)
		}
		i += size
		copied = i
	}
	if copied == 0 {
		return s
	}
	b.WriteString(s[copied:])
	return b.String()
}

// Plain spells control characters as Go does, such as \n and \x1b.
func Plain(s string) Text {
	return Text(escape(s, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") }))
}

// Format is like [fmt.Sprintf], but passes every argument other than a number or
// a Text through [Plain].
func Format(format string, args ...any) Text {
	safe := make([]any, len(args))
	for i, arg := range args {
		switch arg.(type) {
		case Text, int, int32, int64, float64:
			safe[i] = arg
		default:
			safe[i] = Plain(fmt.Sprint(arg))
		}
	}
	return Text(fmt.Sprintf(format, safe...))
}

// Join puts sep between those parts that are not empty.
func Join(sep Text, parts ...Text) Text {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, string(part))
		}
	}
	return Text(strings.Join(kept, string(sep)))
}

// Width returns the number of columns that t takes up.
func (t Text) Width() int { return ansi.StringWidth(string(t)) }

// Pad adds spaces to make t at least width columns wide.
func (t Text) Pad(width int) Text { return t + Text(strings.Repeat(" ", max(0, width-t.Width()))) }

// Clip cuts t to at most width columns.
func (t Text) Clip(width int) Text { return Text(ansi.Truncate(string(t), width, "…")) }

// Style is a colour or a weight, as its SGR parameter.
type Style string

// The styles in use. The colours are the terminal's own, so they suit its theme.
const (
	Normal Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Palette applies styles, or does not. The zero value does not.
type Palette struct{ Enabled bool }

// Paint returns t in a style.
func (p Palette) Paint(style Style, t Text) Text {
	if !p.Enabled || style == Normal || t == "" {
		return t
	}
	return "\x1b[" + Text(style) + "m" + t + "\x1b[0m"
}

// Screen is standard output or standard error. It is safe for concurrent use.
type Screen struct {
	Palette
	w        io.Writer
	terminal *os.File // nil unless w is one that can move its cursor

	mu  sync.Mutex
	err error
}

// New wraps w. Colour is on if w is a terminal and NO_COLOR is not set.
func New(w io.Writer) *Screen {
	s := &Screen{w: w}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		s.terminal, s.Enabled = f, os.Getenv("NO_COLOR") == ""
	}
	return s
}

// IsTerminal reports whether lines can be redrawn.
func (s *Screen) IsTerminal() bool { return s.terminal != nil }

// Size returns the terminal's columns and rows, or 80 by 24.
func (s *Screen) Size() (width, height int) {
	if s.terminal != nil {
		if width, height, err := term.GetSize(int(s.terminal.Fd())); err == nil && width > 0 {
			return width, height
		}
	}
	return 80, 24
}

// Print writes lines.
func (s *Screen) Print(lines ...Text) { s.Replace(0, lines...) }

// Printf writes one line, made by [Format].
func (s *Screen) Printf(format string, args ...any) { s.Print(Format(format, args...)) }

// Ask writes a question and stays on its line.
func (s *Screen) Ask(question Text) { s.write(string(question)) }

// Replace writes lines over the last n lines of a terminal.
func (s *Screen) Replace(n int, lines ...Text) {
	var b strings.Builder
	if n > 0 {
		b.WriteString("\r" + ansi.CursorUp(n) + ansi.EraseScreenBelow)
	}
	for _, line := range lines {
		b.WriteString(string(line))
		b.WriteByte('\n')
	}
	s.write(b.String())
}

// PrintData writes JSON or YAML without changing what it means. Both encoders
// leave an unsafe character only within double quotes, where \uXXXX is the same.
func (s *Screen) PrintData(data []byte) {
	s.write(escape(string(data), func(r rune) string {
		if r == '\n' || r == '\t' {
			return string(r)
		}
		return fmt.Sprintf(`\u%04x`, r)
	}))
}

// Raw returns the writer itself, for the user's own programs and for the parts
// of spotcli that lay out a Text by themselves.
func (s *Screen) Raw() io.Writer { return s.w }

// Err returns the first error in writing, such as a full disk.
func (s *Screen) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *Screen) write(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && text != "" {
		_, s.err = io.WriteString(s.w, text)
	}
}
