package identity

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/spotd-project/spotd/internal/service/access"
)

// Grants gives out roles. Besides these, root and the daemon's own user are
// admins, and the members of a socket's group who have no grant are viewers on that socket.
type Grants struct {
	// Users and Groups are keyed by name or by number.
	Users  map[string]GrantList `yaml:"users"`
	Groups map[string]GrantList `yaml:"groups"`
	// Certificates is keyed by common name, or by a DNS, email or URI alternative name.
	Certificates map[string]GrantList `yaml:"certificates"`
}

// A GrantList is what one name is granted.
type GrantList []access.Grant

// UnmarshalYAML reads one grant, or a list of them.
func (l *GrantList) UnmarshalYAML(node *yaml.Node) error {
	nodes := []*yaml.Node{node}
	if node = unalias(node); node.Kind == yaml.SequenceNode {
		nodes = node.Content
	}
	for _, n := range nodes {
		grant, err := readGrant(unalias(n))
		if err != nil {
			return fmt.Errorf("the grant at line %d: %w", n.Line, err)
		}
		*l = append(*l, grant)
	}
	return nil
}

// readGrant reads a role, or a role with a selector. The long form must have both, so that
// a selector that is lost, as by a slip in the indentation, does not leave a role for every request.
func readGrant(node *yaml.Node) (grant access.Grant, err error) {
	if node.Kind == yaml.ScalarNode {
		grant.Role, err = access.ParseRole(node.Value)
		return grant, err
	}
	fields, err := grantFields(node)
	if err != nil {
		return grant, err
	}
	role, hasRole := fields["role"]
	selector, hasSelector := fields["selector"]
	switch {
	case !hasRole:
		return grant, errors.New("it has no role; write it as in " + exampleGrant)
	case !hasSelector:
		return grant, errors.New("it has no selector; add one, or give the role alone for every request")
	}
	if grant.Role, err = access.ParseRole(role); err != nil {
		return grant, err
	}
	grant.Scope, err = access.ParseScope(selector)
	return grant, err
}

const exampleGrant = "{role: operator, selector: team=ci}"

func grantFields(node *yaml.Node) (map[string]string, error) {
	if node.Kind != yaml.MappingNode {
		return nil, errors.New("write a role, or a role with a selector, as in " + exampleGrant)
	}
	fields := map[string]string{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i].Value, unalias(node.Content[i+1])
		_, repeated := fields[key]
		switch {
		case key != "role" && key != "selector":
			return nil, fmt.Errorf("unknown key %q; the keys are role and selector, and between braces a selector with commas needs quotes", key)
		case repeated:
			return nil, fmt.Errorf("%s is given twice; for several grants, write a list", key)
		case value.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("%s takes one value; for several grants, write a list", key)
		case value.ShortTag() == "!!null":
			fields[key] = ""
		case value.Style&yaml.TaggedStyle != 0:
			// YAML takes a first word such as !prod for a tag, and the value would lack that term.
			fields[key] = strings.TrimSpace(value.Tag + " " + value.Value)
		default:
			fields[key] = value.Value
		}
	}
	return fields, nil
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
