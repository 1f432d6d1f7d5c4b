package cli

import (
	"bytes"
	"context"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// replies holds each method's answer in protobuf's text format. A stream's
// messages are separated by "|".
type replies map[string]string

// refuse, as the reply to a whole call with its input, gives the fake's refusal for that call alone.
const refuse = "refuse"

// fake is a daemon that gives canned answers and remembers what it was asked.
type fake struct {
	replies replies
	refusal error // the answer to any other method
	addr    string
	later   chan string // further messages for a watch

	mu    sync.Mutex
	calls []string // each a method's name and its input, without spaces
}

func serve(t *testing.T, answers replies, refusal error) *fake {
	t.Helper()
	dir, err := os.MkdirTemp("", "spotd") // t.TempDir is too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	f := &fake{replies: answers, refusal: refusal, addr: filepath.Join(dir, "s"), later: make(chan string, 10)}
	listener, err := net.Listen("unix", f.addr)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(f.handle))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return f
}

func (f *fake) handle(_ any, stream grpc.ServerStream) error {
	fullName, _ := grpc.MethodFromServerStream(stream)
	name := path.Base(fullName)
	method := spotdv1.File_spotd_v1_service_proto.Services().Get(0).Methods().ByName(protoreflect.Name(name))
	in := dynamicpb.NewMessage(method.Input())
	if err := stream.RecvMsg(in); err != nil {
		return err
	}
	call := name + " " + strings.ReplaceAll(prototext.MarshalOptions{}.Format(proto.Message(in)), " ", "")
	f.mu.Lock()
	f.calls = append(f.calls, call)
	f.mu.Unlock()

	answer, ok := f.replies[name]
	switch {
	case !ok && f.refusal != nil, f.replies[call] == refuse:
		return f.refusal
	case !ok:
		return status.Error(codes.Unimplemented, "unexpected call to "+name)
	}
	for {
		for text := range strings.SplitSeq(answer, "|") {
			out := dynamicpb.NewMessage(method.Output())
			if err := prototext.Unmarshal([]byte(text), out); err != nil {
				return err
			}
			if err := stream.SendMsg(out); err != nil {
				return err
			}
		}
		if name != "Watch" {
			return nil
		}
		select {
		case answer = <-f.later:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (f *fake) asked() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(f.calls, "\n")
}

// capture is an output stream that calls done once it holds some text.
type capture struct {
	mu     sync.Mutex
	buffer bytes.Buffer
	until  []string
	done   func()
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buffer.Write(p)
	if len(c.until) > 0 && lacks(c.buffer.String(), c.until) == "" {
		c.done()
	}
	return len(p), nil
}

// lacks returns the first of some parts that is not in text.
func lacks(text string, parts []string) string {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return part
		}
	}
	return ""
}

type result struct {
	code           int
	stdout, stderr string
}

// run runs spotcli, and presses Ctrl-C once standard error holds all of until.
func (f *fake) run(t *testing.T, args []string, stdin string, until ...string) result {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	stdout, stderr := &capture{}, &capture{until: until, done: interrupt}
	code := Run(ctx, append([]string{"--addr", f.addr}, args...), strings.NewReader(stdin), stdout, stderr)
	return result{code, stdout.buffer.String(), stderr.buffer.String()}
}
