package identity

import (
	"fmt"
	"os/user"
	"slices"
	"strconv"

	"github.com/spotd-project/spotd/internal/service/access"
)

type policy struct {
	users, groups map[uint32]GrantList
	certificates  map[string]GrantList
}

func newPolicy(grants Grants, daemonUID uint32) (*policy, error) {
	for _, named := range []map[string]GrantList{grants.Users, grants.Groups, grants.Certificates} {
		for name, list := range named {
			if len(list) == 0 || slices.ContainsFunc(list, func(g access.Grant) bool { return g.Role == access.None }) {
				return nil, fmt.Errorf("grants: %q needs the role viewer, planner, operator or admin; a grant cannot take a role away", name)
			}
		}
	}
	users, err := byID(grants.Users, userID)
	if err != nil {
		return nil, fmt.Errorf("grants.users: %w", err)
	}
	groups, err := byID(grants.Groups, GroupID)
	if err != nil {
		return nil, fmt.Errorf("grants.groups: %w", err)
	}
	users[0], users[daemonUID] = GrantList{{Role: access.Admin}}, GrantList{{Role: access.Admin}}
	return &policy{users: users, groups: groups, certificates: grants.Certificates}, nil
}

func (p *policy) local(caller process, socketGroup *uint32) access.Caller {
	grants := slices.Clone(p.users[caller.uid])
	for _, gid := range caller.gids {
		grants = append(grants, p.groups[gid]...)
	}
	// Everyone has to join the socket's group to call at all, so that must not widen a scoped grant.
	if len(grants) == 0 && socketGroup != nil && slices.Contains(caller.gids, *socketGroup) {
		grants = GrantList{{Role: access.Viewer}}
	}
	return access.NewCaller(UserName(caller.uid), grants...)
}

// remote gives the holder of a certificate the grants of all its names, and calls them by the first that has the highest role.
func (p *policy) remote(names []string) access.Caller {
	if len(names) == 0 {
		return access.NewCaller("a certificate with no name")
	}
	var grants GrantList
	called, highest := names[0], access.None
	for _, name := range names {
		for _, g := range p.certificates[name] {
			if grants = append(grants, g); g.Role > highest {
				called, highest = name, g.Role
			}
		}
	}
	return access.NewCaller("cert:"+called, grants...)
}

func byID(named map[string]GrantList, idOf func(string) (uint32, error)) (map[uint32]GrantList, error) {
	ids := map[uint32]GrantList{}
	for name, grants := range named {
		id, err := idOf(name)
		if err != nil {
			return nil, err
		}
		ids[id] = append(ids[id], grants...)
	}
	return ids, nil
}

// UserName is how events name a local user.
func UserName(uid uint32) string {
	if u, err := user.LookupId(fmt.Sprint(uid)); err == nil {
		return u.Username
	}
	return fmt.Sprint("uid:", uid)
}

func userID(name string) (uint32, error) {
	if u, err := user.Lookup(name); err == nil {
		return parseID("user", u.Uid)
	}
	return parseID("user", name)
}

// GroupID returns the id of the group with this name or number.
func GroupID(name string) (uint32, error) {
	if g, err := user.LookupGroup(name); err == nil {
		return parseID("group", g.Gid)
	}
	return parseID("group", name)
}

func parseID(kind, text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("there is no %s %q on this machine; check the name, or give its number", kind, text)
	}
	return uint32(id), nil
}
