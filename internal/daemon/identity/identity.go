// Package identity tells who is calling and what they are granted. On a unix
// socket the kernel says who; on TCP a client certificate does, and there is no
// TCP without one. A caller has every grant that applies to them.
package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"syscall"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/spotd-project/spotd/internal/service/access"
)

// ErrNeedsTLS refuses to serve TCP to callers who cannot be told apart.
var ErrNeedsTLS = errors.New("spotd serves tcp:// only with mutual TLS; give --server-cert, --server-key and --client-ca")

// A Gate is a gRPC server's transport credentials, for unix sockets and TCP
// alike. It settles who the caller is once for each connection.
type Gate struct {
	// TransportCredentials is TLS, and refuses every handshake if that has no files.
	credentials.TransportCredentials
	policy *policy
	log    *slog.Logger
}

// NewGate looks up the users and groups that grants names, and loads the TLS
// files if they are given.
func NewGate(grants Grants, files Files, log *slog.Logger) (*Gate, error) {
	p, err := newPolicy(grants, uint32(os.Geteuid()))
	if err != nil {
		return nil, err
	}
	config, err := reloadingTLS(files, log)
	if err != nil {
		return nil, err
	}
	return &Gate{TransportCredentials: credentials.NewTLS(config), policy: p, log: log}, nil
}

// admission is what a connection's handshake found out.
type admission struct {
	credentials.CommonAuthInfo
	caller  access.Caller
	expires time.Time // zero for never
}

func (admission) AuthType() string { return "spotd" }

// Clone returns the gate itself, which never changes.
func (g *Gate) Clone() credentials.TransportCredentials { return g }

// ServerHandshake identifies the caller at the other end of conn.
func (g *Gate) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	admitted := admission{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}
	if local, ok := conn.(*net.UnixConn); ok {
		process, err := peerOf(local)
		if err != nil {
			g.log.Warn("refused a caller whom the kernel did not identify", "error", err)
			return nil, nil, err
		}
		admitted.caller = g.policy.local(process, socketGroup(local))
		return conn, admitted, nil
	}
	secure, info, err := g.TransportCredentials.ServerHandshake(conn)
	if err != nil {
		// A port scan or a load balancer's probe hangs up before it says anything.
		if !errors.Is(err, io.EOF) {
			g.log.Warn("refused a TLS connection", "from", conn.RemoteAddr(), "error", err)
		}
		return nil, nil, err
	}
	leaf := info.(credentials.TLSInfo).State.VerifiedChains[0][0]
	admitted.caller, admitted.expires = g.policy.remote(namesOf(leaf)), leaf.NotAfter
	return secure, admitted, nil
}

// Identify returns the caller of an RPC that came in through a Gate.
func Identify(ctx context.Context) (access.Caller, error) {
	var admitted admission
	p, ok := peer.FromContext(ctx)
	if ok {
		admitted, ok = p.AuthInfo.(admission)
	}
	switch {
	case !ok:
		return access.Caller{}, errors.New("the connection does not say who is calling")
	case !admitted.expires.IsZero() && time.Now().After(admitted.expires):
		return access.Caller{}, fmt.Errorf("the certificate of %s has expired; connect again with a new one", admitted.caller.Name)
	}
	return admitted.caller, nil
}

// process is the user and groups of a caller, as they were when it connected.
type process struct {
	uid  uint32
	gids []uint32
}

func peerOf(conn *net.UnixConn) (p process, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return p, err
	}
	controlErr := raw.Control(func(fd uintptr) { p, err = peerCredentials(int(fd)) })
	return p, errors.Join(controlErr, err)
}

// socketGroup returns the group that owns the socket's file, or nil if it has none.
func socketGroup(conn *net.UnixConn) *uint32 {
	info, err := os.Stat(conn.LocalAddr().String())
	if err != nil {
		return nil
	}
	return &info.Sys().(*syscall.Stat_t).Gid
}

func namesOf(cert *x509.Certificate) []string {
	var names []string
	if cert.Subject.CommonName != "" {
		names = append(names, cert.Subject.CommonName)
	}
	names = append(append(names, cert.DNSNames...), cert.EmailAddresses...)
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	return names
}
