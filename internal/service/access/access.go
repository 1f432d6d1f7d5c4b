// Package access says who may make which call, and on which requests. It is pure:
// whoever accepts the connection works out the [Caller], and [Admit] denies each
// call or gives it a [Permit].
//
// A call that has no rule is denied to everyone.
package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
)

// A Role is what a caller may do.
type Role int

// The roles. No role includes a later one; see [Role.Includes].
const (
	None     Role = iota // nothing
	Viewer               // read everything but user data
	Planner              // view, and plan
	Operator             // view, and scale, stop, start, pause, resume, confirm, protect or retire instances
	Admin                // everything
)

var roleNames = []string{None: "none", Viewer: "viewer", Planner: "planner", Operator: "operator", Admin: "admin"}

func (r Role) String() string { return roleNames[r] }

// ParseRole reads a role's name, in any letter case.
func ParseRole(name string) (Role, error) {
	i := slices.Index(roleNames, strings.ToLower(name))
	if i < 0 {
		return None, fmt.Errorf("unknown role %q; use viewer, planner, operator or admin", name)
	}
	return Role(i), nil
}

// Includes reports whether r may do all that another role may. An operator may not plan, and a planner may not scale.
func (r Role) Includes(other Role) bool {
	return r == other || r == Admin || r > other && other <= Viewer
}

// A Scope is the requests that a grant is for. The zero Scope has all of them.
type Scope struct {
	text     string
	selector spec.Selector
}

// ParseScope reads a label selector whose terms are all key=value, so that a slip matches less and never
// more. A misspelt negation would match every request, and a key that has lost its value every team's.
func ParseScope(text string) (Scope, error) {
	if text = strings.TrimSpace(text); text == "" {
		return Scope{}, errors.New("the selector is empty; write one such as team=ci, or give the role alone for every request")
	}
	selector, err := spec.ParseSelector(text)
	isLoose := func(term string) bool { return !strings.Contains(term, "=") || strings.Contains(term, "!") }
	if err != nil || slices.ContainsFunc(strings.Split(text, ","), isLoose) {
		return Scope{}, fmt.Errorf("%q is not a selector for a grant, which takes only key=value terms, separated by commas", text)
	}
	return Scope{text, selector}, nil
}

// String returns the selector, which is empty for all requests.
func (s Scope) String() string { return s.text }

// IsAll reports whether the scope has every request, whatever its labels.
func (s Scope) IsAll() bool { return s.text == "" }

// A Grant is a role for the requests in a scope.
type Grant struct {
	Role  Role
	Scope Scope
}

func (g Grant) String() string {
	if g.Scope.IsAll() {
		return g.Role.String()
	}
	return g.Role.String() + " of " + g.Scope.text
}

// includes reports whether it is plain that g allows all that another grant does.
func (g Grant) includes(other Grant) bool {
	return g.Role.Includes(other.Role) && (g.Scope.IsAll() || g.Scope.text == other.Scope.text)
}

// A Caller is who makes a call. Events name it as their actor. It may do what any of its grants allows.
type Caller struct {
	Name   string
	Grants []Grant
}

// NewCaller leaves out the grants that add nothing, and puts the others in order, from the highest role down.
func NewCaller(name string, grants ...Grant) Caller {
	c := Caller{Name: name}
	for _, g := range slices.SortedFunc(slices.Values(grants), byReach) {
		if g.Role != None && !slices.ContainsFunc(c.Grants, func(kept Grant) bool { return kept.includes(g) }) {
			c.Grants = append(c.Grants, g)
		}
	}
	return c
}

// byReach puts a grant before those that it includes.
func byReach(a, b Grant) int {
	if a.Role != b.Role {
		return int(b.Role - a.Role)
	}
	return strings.Compare(a.Scope.text, b.Scope.text)
}

// Has reports whether the caller has a role for a request with these labels.
func (c Caller) Has(role Role, labels map[string]string) bool {
	return slices.ContainsFunc(c.Grants, func(g Grant) bool { return g.Role.Includes(role) && g.Scope.selector.Matches(labels) })
}

// HasEverywhere reports whether the caller has a role with no selector.
func (c Caller) HasEverywhere(role Role) bool {
	return slices.ContainsFunc(c.Grants, func(g Grant) bool { return g.Role.Includes(role) && g.Scope.IsAll() })
}

func (c Caller) hasSomewhere(role Role) bool {
	return slices.ContainsFunc(c.Grants, func(g Grant) bool { return g.Role.Includes(role) })
}

// Sees reports whether the caller may know of a request with these labels.
func (c Caller) Sees(labels map[string]string) bool { return c.Has(Viewer, labels) }

func (c Caller) String() string {
	switch len(c.Grants) {
	case 0:
		return c.Name + ", with the role none"
	case 1:
		return c.Name + ", with the role " + c.Grants[0].String()
	}
	return c.Name + ", with the roles " + strings.Join(lists.Map(c.Grants, Grant.String), " and ")
}
