package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
)

// format is a value of --output. The empty one is text.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
	formatWide format = "wide"
	formatCSV  format = "csv"
)

// output prints a command's results as --output says.
type output struct {
	*choice[format]
	screen *screen.Screen
}

// addOutput gives a command --output, with text, json and any further formats.
func (a *app) addOutput(cmd *cobra.Command, further ...format) output {
	allowed := append([]format{formatText, formatJSON}, further...)
	return output{addChoice(cmd, "output", "o", "how to print the result", allowed...), a.out}
}

func (o output) is(f format) bool { return o.value == f }

// print writes the message as JSON, or else the lines.
func (o output) print(m proto.Message, lines func() []screen.Text) error {
	if !o.is(formatJSON) {
		o.text(lines()...)
		return nil
	}
	return o.json(m)
}

// text writes lines, unless the output is JSON.
func (o output) text(lines ...screen.Text) {
	if !o.is(formatJSON) {
		o.screen.Print(lines...)
	}
}

// json writes a message, if the output is JSON.
func (o output) json(m proto.Message) error {
	if !o.is(formatJSON) {
		return nil
	}
	var indented bytes.Buffer
	line, err := jsonLines(m)
	if err == nil {
		err = json.Indent(&indented, line, "", "  ")
	}
	if err != nil {
		return err
	}
	o.screen.PrintData(indented.Bytes())
	return o.screen.Err()
}

// events writes a line for each event.
func (o output) events(events []*spotdv1.Event, text func(*spotdv1.Event) screen.Text) error {
	if !o.is(formatJSON) {
		o.screen.Print(lists.Map(events, text)...)
		return o.screen.Err()
	}
	// Encoding takes far longer than fetching, so the cores share it.
	parts := slices.Collect(slices.Chunk(events, len(events)/runtime.GOMAXPROCS(0)+1))
	encoded := make([][]byte, len(parts))
	var encoders errgroup.Group
	for i, part := range parts {
		encoders.Go(func() (err error) {
			encoded[i], err = jsonLines(part...)
			return err
		})
	}
	if err := encoders.Wait(); err != nil {
		return err
	}
	for _, lines := range encoded {
		o.screen.PrintData(lines)
	}
	return o.screen.Err()
}

// jsonLines returns a line for each message.
func jsonLines[M proto.Message](messages ...M) (lines []byte, err error) {
	var line []byte
	for _, m := range messages {
		if line, err = (protojson.MarshalOptions{EmitDefaultValues: true}).MarshalAppend(line[:0], m); err != nil {
			return nil, fmt.Errorf("write JSON: %w", err)
		}
		if lines == nil {
			lines = make([]byte, 0, len(line)*len(messages)+1)
		}
		lines = append(append(lines, withoutSpacing(line)...), '\n')
	}
	return lines, nil
}

// withoutSpacing drops, in place, the spaces that protojson puts between values in some builds and not in others.
// json.Compact would also check the syntax, which takes far longer.
func withoutSpacing(data []byte) []byte {
	kept, quoted, escaped := data[:0], false, false
	for _, c := range data {
		if c == '"' && !escaped {
			quoted = !quoted
		}
		escaped = c == '\\' && !escaped
		if c != ' ' || quoted {
			kept = append(kept, c)
		}
	}
	return kept
}

// besides returns where to print results that the JSON output has no place for.
func (a *app) besides(o output) *screen.Screen {
	if o.is(formatJSON) {
		return a.log
	}
	return a.out
}

// redact hides r's user data. Only get prints it, so that it stays out of the
// logs of whatever runs spotcli.
func redact(r *spotdv1.SpotRequest) *spotdv1.SpotRequest {
	if r.GetSpec() != nil {
		r.Spec = spec.Redact(r.GetSpec())
	}
	return r
}

// orNote returns nothing, and says why on standard error, if a list is empty.
func (a *app) orNote(count int, note screen.Text, lines func() []screen.Text) func() []screen.Text {
	return func() []screen.Text {
		if count > 0 {
			return lines()
		}
		a.log.Print(note)
		return nil
	}
}
