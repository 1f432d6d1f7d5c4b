package identity

import (
	"github.com/spotd-project/spotd/internal/service/access"
)

// Grants gives out roles. Besides these, root and the daemon's own user are
// admins, and the members of a socket's group are viewers on that socket.
type Grants struct {
	// Users and Groups are keyed by name or by number.
	Users  map[string]GrantList `yaml:"users"`
	Groups map[string]GrantList `yaml:"groups"`
	// Certificates is keyed by common name, or by a DNS, email or URI alternative name.
	Certificates map[string]GrantList `yaml:"certificates"`
}

// A GrantList is what one name is granted.
type GrantList []access.Grant

// UnmarshalText reads a role.
func (l *GrantList) UnmarshalText(text []byte) error {
	role, err := access.ParseRole(string(text))
	*l = GrantList{{Role: role}}
	return err
}
