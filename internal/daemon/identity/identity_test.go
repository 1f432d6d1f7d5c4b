package identity

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/spotd-project/spotd/internal/daemon/identity/certtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/service/access"
)

type roles = map[string]GrantList

var (
	none     = GrantList{{Role: access.None}}
	viewer   = GrantList{{Role: access.Viewer}}
	operator = GrantList{{Role: access.Operator}}
	admin    = GrantList{{Role: access.Admin}}
	ciAdmin  = GrantList{{Role: access.Admin, Scope: expect.Must(access.ParseScope("team=ci"))}}
)

func TestLocalRoles(t *testing.T) {
	const daemonUID, socketGID = 990, 991
	p, err := newPolicy(Grants{
		Users:  roles{"61001": operator, "61002": viewer, "root": viewer, "61003": ciAdmin},
		Groups: roles{"62001": admin, "62002": viewer},
	}, daemonUID)
	if err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		name   string
		caller process
		want   GrantList
	}{
		{"root is an admin, whatever is granted", process{uid: 0}, admin},
		{"the daemon's user is an admin", process{uid: daemonUID}, admin},
		{"the socket's group may view", process{61000, []uint32{5, socketGID}}, viewer},
		{"a stranger has no role", process{61000, []uint32{5}}, nil},
		{"root's group is not root", process{61000, []uint32{0}}, nil},
		{"a gid is not taken for a uid", process{61000, []uint32{61001}}, nil},
		{"a user's grant beats the socket's group", process{61001, []uint32{socketGID}}, operator},
		{"the highest role wins", process{61002, []uint32{62001, socketGID}}, admin},
		{"the socket's group does not widen a scoped grant", process{61003, []uint32{socketGID}}, ciAdmin},
		{"a user's grants and a group's add up", process{61003, []uint32{62002, socketGID}}, slices.Concat(ciAdmin, viewer)},
	} {
		if got := p.local(tc.caller, new(uint32(socketGID))).Grants; !reflect.DeepEqual(GrantList(got), tc.want) {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
	if got := p.local(process{61000, []uint32{0}}, nil); got.String() != "uid:61000, with the role none" {
		t.Errorf("on a socket with no file, a stranger is %+v", got)
	}
}

func TestRemoteRoles(t *testing.T) {
	p := &policy{certificates: roles{"ci": viewer, "deploy.example.com": admin, "runner": ciAdmin}}
	for names, want := range map[string]access.Caller{
		"ci":                    {Name: "cert:ci", Grants: viewer},
		"ci deploy.example.com": {Name: "cert:deploy.example.com", Grants: admin},
		"ci runner":             {Name: "cert:runner", Grants: slices.Concat(ciAdmin, viewer)},
		"root other":            {Name: "cert:root"},
		"":                      {Name: "a certificate with no name"},
	} {
		if got := p.remote(strings.Fields(names)); !reflect.DeepEqual(got, want) {
			t.Errorf("names %q: got %+v, want %+v", names, got, want)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	authority := certtest.NewAuthority(t)
	server := authority.Issue(t, "spotd")
	for _, tc := range []struct {
		grants Grants
		files  Files
		want   string
	}{
		{grants: Grants{Users: roles{"no-such-user": admin}}, want: `grants.users: there is no user "no-such-user"`},
		{grants: Grants{Groups: roles{"-1": admin}}, want: `grants.groups: there is no group "-1"`},
		{grants: Grants{Certificates: roles{"ci": none}}, want: "a grant cannot take a role away"},
		{grants: Grants{Certificates: roles{"ci": nil}}, want: `"ci" needs the role`},
		{files: Files{server.CertFile, authority.KeyFile, authority.CertFile}, want: "cannot load --server-cert and --server-key"},
		{files: Files{server.CertFile, server.KeyFile, authority.KeyFile}, want: "holds no PEM certificate"},
	} {
		if _, err := NewGate(tc.grants, tc.files, slog.Default()); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got %v, want %q", err, tc.want)
		}
	}
}

func TestTheKernelNamesThePeer(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path has to be short.
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "s"})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	caller, err := net.Dial("unix", "s")
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	conn, err := l.AcceptUnix()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	got, err := peerOf(conn)
	if err != nil || got.uid != uint32(os.Geteuid()) {
		t.Fatalf("got %+v, %v; want uid %d", got, err, os.Geteuid())
	}
	groups, _ := os.Getgroups()
	for _, gid := range append(groups, os.Getegid()) {
		if !slices.Contains(got.gids, uint32(gid)) {
			t.Errorf("groups %v lack %d", got.gids, gid)
		}
	}
}

func TestIdentify(t *testing.T) {
	ci := access.Caller{Name: "cert:ci", Grants: admin}
	via := func(a admission) context.Context { return peer.NewContext(t.Context(), &peer.Peer{AuthInfo: a}) }
	for name, tc := range map[string]struct {
		ctx     context.Context
		want    access.Caller
		wantErr string
	}{
		"a caller is who the handshake found":    {via(admission{caller: ci, expires: time.Now().Add(time.Hour)}), ci, "<nil>"},
		"a connection ends with its certificate": {via(admission{caller: ci, expires: time.Now().Add(-time.Second)}), access.Caller{}, "has expired"},
		"a call that passed no gate is nobody's": {t.Context(), access.Caller{}, "does not say who"},
	} {
		if got, err := Identify(tc.ctx); !reflect.DeepEqual(got, tc.want) || !strings.Contains(fmt.Sprint(err), tc.wantErr) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
