package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

var errTooDeep = fmt.Errorf("values nest deeper than the limit of %d", MaxDepth)

// parse returns the documents that come before the first fault of syntax or
// size. They are safe to walk: no alias in them loops or explodes.
func parse(data []byte) ([]*yaml.Node, *Fault) {
	if separators(data) > MaxSeparators {
		return nil, &Fault{Message: fmt.Sprintf("the file has more than the limit of %d lines, commas and brackets; split it", MaxSeparators)}
	}
	data = jsonAsYAML(data)
	limits := loaderlimits.New(loaderlimits.DepthFunc(func(depth int, _ *yaml.DepthContext) error {
		if depth > MaxDepth {
			return errTooDeep
		}
		return nil
	}))
	loader, err := yaml.NewLoader(bytes.NewReader(data), yaml.WithPlugin(limits))
	if err != nil {
		return nil, &Fault{Message: err.Error()}
	}
	var documents []*yaml.Node
	anchors, size := extents{}, 0
	for {
		var document yaml.Node
		if err := loader.Load(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return documents, syntaxFault(err, data)
		}
		for _, root := range document.Content {
			e := anchors.measure(root)
			if size += e.size; size > MaxExpandedSize {
				return documents, &Fault{Position: positionOf("", root), Message: fmt.Sprintf(
					"with its aliases written out, the file is larger than the limit of %d MiB; does an anchor contain itself?", MaxExpandedSize>>20)}
			}
			if e.depth > MaxDepth {
				return documents, &Fault{Position: positionOf("", root), Message: errTooDeep.Error()}
			}
			documents = append(documents, root)
		}
	}
}

// separators bounds the number of values from above without parsing, since the
// library's tree takes a hundred times the memory of a file like [a,a,a,…].
func separators(data []byte) int {
	count := 0
	for _, separator := range []string{"\n", ",", "[", "{", "- "} {
		count += bytes.Count(data, []byte(separator))
	}
	return count
}

// Text that is copied from a web page often holds these.
const (
	noBreakSpace     = "\u00a0"
	noBreakSpaceHint = "has a no-break space (U+00A0); type a plain space"
)

const slashesHint = "starts with //, which is no comment here; use #, or remove it"

// syntaxFault adds the likely slip to the library's words.
func syntaxFault(err error, data []byte) *Fault {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Fault{Message: err.Error()}
	}
	var line []byte
	message, number, suspect, slashes := e.Message, 0, 0, 0
	for text := range bytes.Lines(data) {
		if number++; number > e.Mark.Line {
			break
		}
		if line = text; bytes.Contains(text, []byte(noBreakSpace)) {
			suspect = number
		}
		if bytes.HasPrefix(bytes.TrimSpace(text), []byte("//")) {
			slashes = number
		}
	}
	switch {
	case strings.HasPrefix(message, "unknown anchor"):
		// Its name may be a line of user data.
		message = "this alias names no anchor; define one above it with &, or quote a value that starts with *"
	case e.Stage == yaml.ReaderStage:
		message += "; save the file as UTF-8 text"
	case bytes.HasPrefix(line, []byte("```")):
		message = "this is a Markdown fence, not YAML; remove it"
	case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
		message = "YAML does not allow tabs here; indent with spaces"
	case suspect > 0 && e.Mark.Line-suspect <= 1:
		message += fmt.Sprintf("; line %d %s", suspect, noBreakSpaceHint)
	case slashes > 0 && e.Mark.Line-slashes <= 2:
		message += fmt.Sprintf("; line %d %s", slashes, slashesHint)
	case strings.Contains(message, "cannot start any token"):
		message += "; quote a value that starts with @, ` or %"
	case strings.Contains(message, "mapping values are not allowed"):
		message += `; check the indentation and the space after each colon, and quote a value that holds ": "`
	case e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line:
		message += fmt.Sprintf(" (%s that starts on line %d)", e.ContextMsg, e.ContextMark.Line)
	}
	return &Fault{Position: Position{Line: e.Mark.Line, Column: e.Mark.Column}, Message: message}
}

// JSON is YAML but for these: surrogate pairs, which YAML refuses, and
// characters that it refuses or takes for line breaks.
var jsonOnly = regexp.MustCompile(`\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|[\x7f-\x{9f}\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]`)

func jsonAsYAML(data []byte) []byte {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !json.Valid(text) {
		return data
	}
	return jsonOnly.ReplaceAllFunc(text, func(match []byte) []byte {
		var char string
		_ = json.Unmarshal([]byte(`"`+string(match)+`"`), &char) // It is part of a valid string.
		return []byte(strings.Trim(strconv.QuoteToASCII(char), `"`))
	})
}

// extent is what a value would come to with its aliases written out.
type extent struct{ size, depth int }

// extents remembers anchored values, so that measuring takes time in proportion
// to the file and not to its expansion.
type extents map[*yaml.Node]extent

func (known extents) measure(n *yaml.Node) extent {
	const perValue = 16
	n = resolve(n)
	if n.Anchor != "" {
		if e, ok := known[n]; ok {
			return e
		}
		known[n] = extent{size: MaxExpandedSize + 1} // What an alias inside it finds.
	}
	e := extent{size: perValue + len(n.Value)}
	for _, child := range n.Content {
		c := known.measure(child)
		e = extent{min(e.size+c.size, MaxExpandedSize+1), max(e.depth, c.depth+1)}
	}
	if n.Anchor != "" {
		known[n] = e
	}
	return e
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

// entry is a key of a mapping, with its value.
type entry struct {
	key, value *yaml.Node
	// merged is set if it came through a merge key.
	merged bool
}

// entries lists a mapping's own keys and then those that it merges in, less any
// that are overridden. Two keys are the same if identity says so.
func entries(n *yaml.Node, identity func(string) string, complain func(*yaml.Node, string)) []entry {
	var list []entry
	var bases []*yaml.Node
	seen := map[string]*yaml.Node{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := resolve(n.Content[i]), resolve(n.Content[i+1])
		id := identity(key.Value)
		switch first := seen[id]; {
		case key.Kind != yaml.ScalarNode:
			complain(key, "a key must be plain text; is this a template that was not filled in?")
		case key.ShortTag() == "!!merge":
			bases = append(bases, items(value)...)
		case first != nil:
			complain(key, fmt.Sprintf("%q is given twice, first on line %d", clip(key.Value), first.Line))
		default:
			seen[id], list = key, append(list, entry{key: key, value: value})
		}
	}
	for _, base := range bases {
		if base.Kind != yaml.MappingNode {
			complain(base, "<< takes a mapping or a list of mappings, such as *defaults")
			continue
		}
		for _, e := range entries(base, identity, complain) {
			if id := identity(e.key.Value); seen[id] == nil {
				seen[id], list = e.key, append(list, entry{e.key, e.value, true})
			}
		}
	}
	return list
}

// items reads a value as a list. A lone value is a list of one, a list within a
// list is spliced in, and nulls are left out.
func items(n *yaml.Node) []*yaml.Node {
	switch n = resolve(n); {
	case isNull(n):
		return nil
	case n.Kind != yaml.SequenceNode || foreignTag(n):
		return []*yaml.Node{n}
	}
	var list []*yaml.Node
	for _, child := range n.Content {
		list = append(list, items(child)...)
	}
	return list
}

// foreignTag reports a tag such as CloudFormation's !Ref, whose meaning would be
// lost.
func foreignTag(n *yaml.Node) bool {
	return n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.ShortTag(), "!!")
}
