package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Position is a place in a file. Line and Column start at 1, and are 0 if the
// whole file is meant.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

func positionOf(file string, n *yaml.Node) Position {
	return Position{file, n.Line, n.Column}
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Fault is one thing that is wrong with the input.
type Fault struct {
	Position
	// Request is the name of the request that it is in, if known.
	Request string `json:"request"`
	// Path is the field's path within the request, if the fault is in a field.
	Path string `json:"path"`
	// Message says what is wrong and how to put it right.
	Message string `json:"message"`
}

func (f Fault) String() string {
	parts := []string{f.Position.String(), f.Request, f.Path, f.Message}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Faults is an error with a line for each fault.
type Faults []Fault

func (fs Faults) Error() string {
	lines := make([]string, len(fs))
	for i, f := range fs {
		lines[i] = f.String()
	}
	return strings.Join(lines, "\n")
}

// Sort puts faults in order of position.
func (fs Faults) Sort() {
	slices.SortStableFunc(fs, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
}

// clip shortens what a user typed to fit in a message.
func clip(text string) string {
	if short := fmt.Sprintf("%.64s", text); short != text {
		return short + "…"
	}
	return text
}
