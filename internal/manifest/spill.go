package manifest

import (
	"regexp"

	"go.yaml.in/yaml/v4"
)

// A line of user data that is indented too little ends its block, and YAML reads
// it as a key, a list item or a new document. So a fault there must not quote it.

// withheld stands in a message for text that may be user data.
const withheld = "the text here"

const indentHint = "; if this line is user data, indent it like the lines above it"

// spill holds the nodes that may be lines of user data.
type spill map[*yaml.Node]bool

// mark adds what follows each block of text, or user data in any style. If that
// begins with the name of a field, it is taken to end with that field's value.
// Otherwise it lasts until the next request.
func (s spill) mark(documents []*yaml.Node) {
	var afterText, spilling bool
	var visit func(n *yaml.Node, inside bool)
	visit = func(n *yaml.Node, inside bool) {
		if isRequest(n) {
			afterText, spilling = false, false
		}
		if afterText && n.Kind != yaml.MappingNode && n.Kind != yaml.SequenceNode {
			spilling = true
		}
		if inside || spilling || afterText {
			s[n] = true
		}
		afterText = afterText && len(n.Content) > 0 || n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0
		if n.Kind != yaml.MappingNode {
			for _, item := range n.Content {
				visit(item, inside)
			}
			return
		}
		for i := 0; i+1 < len(n.Content); i += 2 {
			key, value := n.Content[i], n.Content[i+1]
			justThis := afterText && (isFieldName(key.Value) || key.Value == "<<")
			afterText = afterText && !justThis
			visit(key, inside || justThis)
			visit(value, inside || justThis)
			afterText = afterText || fold(key.Value) == "userdata" || fold(key.Value) == "userdatabase64"
		}
	}
	for _, document := range documents {
		visit(document, false)
	}
}

func isRequest(n *yaml.Node) bool {
	var name, spec bool
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		key := fold(n.Content[i].Value)
		name, spec = name || key == "name", spec || key == "spec"
	}
	return name && spec
}

// show returns text, which tells of a node, unless the node may be user data.
func (s spill) show(n *yaml.Node, text string) string {
	if s[n] {
		return withheld
	}
	return text
}

var plainWord = regexp.MustCompile(`^[A-Za-z][\w.-]{0,47}$`)

// mayName reports whether a fault may name a key that is no field.
func (s spill) mayName(key *yaml.Node) bool {
	return !s[key] && plainWord.MatchString(key.Value) || isSlip(key.Value)
}

var quoted = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// unquote takes what a message quotes out of it, if its node may be user data.
func (s spill) unquote(n *yaml.Node, message string) string {
	if !s[n] {
		return message
	}
	return quoted.ReplaceAllStringFunc(message, func(text string) string {
		if text == `""` || isSlip(text[1:len(text)-1]) {
			return text
		}
		return withheld
	})
}
