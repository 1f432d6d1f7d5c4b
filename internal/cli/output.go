package cli

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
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
	return o.encode(m, func(b *bytes.Buffer, data []byte) error { return json.Indent(b, data, "", "  ") })
}

// encode lays JSON out afresh, because protojson varies its spacing on purpose.
func (o output) encode(m proto.Message, layOut func(*bytes.Buffer, []byte) error) error {
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m)
	var b bytes.Buffer
	if err == nil {
		err = layOut(&b, data)
	}
	if err != nil {
		return fmt.Errorf("write JSON: %w", err)
	}
	b.WriteByte('\n')
	o.screen.PrintData(b.Bytes())
	return o.screen.Err()
}

// line writes one message of a stream, on one line.
func (o output) line(m proto.Message, text func() screen.Text) error {
	if o.is(formatJSON) {
		return o.encode(m, json.Compact)
	}
	o.screen.Print(text())
	return o.screen.Err()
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
