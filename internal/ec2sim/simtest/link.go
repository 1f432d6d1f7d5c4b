package simtest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/spotd-project/spotd/internal/ec2sim"
)

// A Link is the network between one client and a simulator, in process.
type Link struct {
	sim         http.RoundTripper
	interceptor atomic.Pointer[Interceptor]
}

// An Interceptor decides what becomes of each call. It is called concurrently,
// and returns call.Send() for a call that it leaves alone.
type Interceptor func(call *Call) (*http.Response, error)

// NewLink returns a link that passes every call on.
func NewLink(sim *ec2sim.Sim) *Link {
	l := &Link{}
	l.Connect(sim)
	l.Restore()
	return l
}

// Connect leads the link to a simulator. No call may be under way.
func (l *Link) Connect(sim *ec2sim.Sim) { l.sim = sim.Client().Transport }

// Client returns a client whose calls go over the link, whatever the URL.
func (l *Link) Client() *http.Client { return &http.Client{Transport: l} }

// Intercept replaces the interceptor, for later calls.
func (l *Link) Intercept(i Interceptor) { l.interceptor.Store(&i) }

// InterceptAction replaces the interceptor with one that passes on the calls of every other action.
func (l *Link) InterceptAction(action string, i Interceptor) {
	l.Intercept(func(call *Call) (*http.Response, error) {
		if call.Action != action {
			return call.Send()
		}
		return i(call)
	})
}

// Restore passes later calls on again.
func (l *Link) Restore() { l.Intercept((*Call).Send) }

// RoundTrip hands a request to the interceptor.
func (l *Link) RoundTrip(r *http.Request) (*http.Response, error) {
	c := &Call{sim: l.sim, request: r}
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if c.body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	if _, c.Action, _ = strings.Cut(r.Header.Get("X-Amz-Target"), "."); c.Action == "" {
		form, _ := url.ParseQuery(string(c.body)) // The simulator refuses what is malformed.
		c.Action = form.Get("Action")
	}
	return (*l.interceptor.Load())(c)
}

// A Call is an AWS call on its way to the simulator.
type Call struct {
	Action string

	sim     http.RoundTripper
	request *http.Request
	body    []byte
}

// Send passes the call on, unless its caller has given up.
func (c *Call) Send() (*http.Response, error) { return c.send(c.request.Context()) }

// Land delivers a call that was held up on the way, and drops the reply.
func (c *Call) Land() error {
	reply, err := c.send(context.Background())
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

func (c *Call) send(ctx context.Context) (*http.Response, error) {
	r := c.request.Clone(ctx)
	r.Body = io.NopCloser(bytes.NewReader(c.body))
	return c.sim.RoundTrip(r)
}

// Hang keeps the call from the simulator until its caller gives up.
func (c *Call) Hang() (*http.Response, error) {
	<-c.request.Context().Done()
	return nil, c.request.Context().Err()
}

// Answer replies in the simulator's place.
func (c *Call) Answer(body string) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
}
