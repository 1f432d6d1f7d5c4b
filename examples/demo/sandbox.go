package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

const specFile = "workers.yaml"

// A sandbox is a running `spotd --sandbox` with a directory to itself.
type sandbox struct {
	bin, dir, addr string
	simulator      string // a URL
	client         *client.Client

	nextUpdate func() (client.Update, error, bool)
	unshown    []*spotdv1.Event
}

func inSandbox(ctx context.Context, bin string, use func(context.Context, *sandbox) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	s := &sandbox{}
	if s.bin, err = filepath.Abs(bin); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "spotd-demo-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	s.addr = "unix://" + filepath.Join(s.dir, "spotd.sock")

	fmt.Println("$ spotd --sandbox &")
	daemon := s.command(ctx, "spotd", "--sandbox", "--listen", s.addr, "--log-level", "error", "--poll-interval", "1s")
	daemon.Cancel = func() error { return daemon.Process.Signal(syscall.SIGTERM) }
	if err := daemon.Start(); err != nil {
		return fmt.Errorf("%w; run `make build` first", err)
	}
	exited := make(chan struct{})
	go func() {
		_ = daemon.Wait() // If it failed, it has said why.
		cancel()
		close(exited)
	}()
	defer func() { cancel(); <-exited }()

	if s.client, err = client.Dial(s.addr); err != nil {
		return err
	}
	defer s.client.Close()
	if err := s.awaitDaemon(ctx); err != nil {
		return err
	}
	next, stop := iter.Pull2(s.client.Watch(ctx, &spotdv1.WatchRequest{}))
	defer stop()
	s.nextUpdate = next
	if _, err, _ := next(); err != nil { // The snapshot, after which no event is missed.
		return err
	}
	return use(ctx, s)
}

func (s *sandbox) awaitDaemon(ctx context.Context) error {
	for {
		info, err := s.client.GetServerInfo(ctx, &spotdv1.GetServerInfoRequest{})
		if err == nil || ctx.Err() != nil {
			s.simulator = info.GetSandboxUrl()
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// command inherits no environment, so no setting can point it at a real daemon.
func (s *sandbox) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.bin, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{client.AddrEnv + "=" + s.addr, "TMPDIR=" + s.dir}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdout, os.Stderr, 5*time.Second
	return cmd
}

func (s *sandbox) cli(ctx context.Context, args ...string) error {
	fmt.Println("\n$ spotcli", strings.Join(args, " "))
	return s.command(ctx, "spotcli", args...).Run()
}

func (s *sandbox) writeSpec(text string) error {
	return os.WriteFile(filepath.Join(s.dir, specFile), []byte(text), 0o600)
}

// simulate makes something happen in the simulated EC2. docs/simulator.md lists the paths.
func (s *sandbox) simulate(ctx context.Context, path, body string) error {
	fmt.Println("\nPOST", path, body)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.simulator+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the simulator answered %s", response.Status)
	}
	return nil
}

// storyEvents are the types of event that the demo prints. The others tell of fleets and of each change of status.
var storyEvents = []spotdv1.EventType{
	spotdv1.EventType_EVENT_TYPE_INSTANCE_LAUNCHED,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_READY,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED,
	spotdv1.EventType_EVENT_TYPE_FALLBACK,
}

// streamUntil prints the story's events as they come, and ends with the first event that is last.
func (s *sandbox) streamUntil(last func(*spotdv1.Event) bool) error {
	for {
		for i, e := range s.unshown {
			done := last(e)
			if done || slices.Contains(storyEvents, e.GetType()) {
				fmt.Printf("  %s  %s\n", e.GetTime().AsTime().Local().Format(time.TimeOnly), e.GetMessage())
			}
			if done {
				s.unshown = s.unshown[i+1:]
				return nil
			}
		}
		update, err, ok := s.nextUpdate()
		if !ok {
			err = errors.New("the watch ended")
		}
		if err != nil {
			return err
		}
		s.unshown = update.Events
	}
}
