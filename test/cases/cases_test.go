package cases

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

func TestStories(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Setup:               setUp,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"daemon":    command(1, (*story).controlDaemon),
			"exits":     command(2, (*story).exits),
			"until":     command(2, (*story).until),
			"update":    command(3, (*story).update),
			"etag":      command(0, (*story).noteEtag),
			"ec2":       command(2, (*story).expect),
			"ids":       command(1, (*story).printIDs),
			"name":      command(1, (*story).nameInstances),
			"writes":    command(0, (*story).printWrites),
			"interrupt": command(0, (*story).interrupt),
			"shutdown":  command(0, (*story).shutDown),
			"shortage":  command(1, (*story).shortage),
			"cursor":    command(0, (*story).noteCursor),
			"watch":     command(2, (*story).watch),
		},
	})
}

// A story is what one script runs against.
type story struct {
	*testscript.TestScript
	t      harness.T
	sim    *harness.Sim
	daemon *harness.Daemon

	fatalAction  atomic.Pointer[string]
	callsPrinted int
	watchers     map[string]*exec.Cmd // by file
}

type storyKey struct{}

func setUp(env *testscript.Env) error {
	s := &story{t: env.T().(harness.T), watchers: map[string]*exec.Cmd{}}
	s.sim = harness.StartSim(s.t, ec2sim.Options{}, s.killBeforeReply)
	s.daemon = harness.NewDaemon(s.t, s.sim.URL, "--log-level", "debug")
	env.Vars = append(env.Vars, s.daemon.Env...)
	env.Setenv("STATE", s.daemon.StateDir)
	env.Setenv("CONFIG", s.daemon.ConfigFile)
	env.Values[storyKey{}] = s
	return nil
}

func command(leastArgs int, run func(*story, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < leastArgs {
			ts.Fatalf("this command takes no ! and at least %d arguments; see doc.go", leastArgs)
		}
		s := ts.Value(storyKey{}).(*story)
		s.TestScript = ts
		run(s, args)
	}
}

func (s *story) controlDaemon(args []string) {
	switch args[0] {
	case "start":
		s.daemon.Start()
	case "stop":
		s.daemon.Stop()
	case "kill":
		s.daemon.Kill()
	case "dies-in":
		s.fatalAction.Store(&args[1])
	case "wait":
		s.daemon.Wait()
	case "log":
		fmt.Fprint(s.Stdout(), s.daemon.Log())
	default:
		s.Fatalf("unknown verb %q", args[0])
	}
}

// killBeforeReply picks the worst moment: EC2 has acted, and spotd cannot know.
func (s *story) killBeforeReply(sim http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fatal := s.fatalAction.Load()
		if fatal == nil {
			sim.ServeHTTP(w, r)
			return
		}
		before, reply := len(s.sim.Calls()), httptest.NewRecorder()
		sim.ServeHTTP(reply, r)
		for _, c := range s.sim.Calls()[before:] {
			if c.Action == *fatal {
				s.daemon.Kill()
				s.fatalAction.CompareAndSwap(fatal, nil)
			}
		}
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w) // The caller may be dead.
	})
}

func (s *story) exits(args []string) {
	code, err := 0, s.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	s.Check(err)
	if strconv.Itoa(code) != args[0] {
		s.Fatalf("the exit code is %d, want %s", code, args[0])
	}
}

func (s *story) until(args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	s.await(func() string {
		if s.Check(s.Exec(args[1], args[2:]...)); !pattern.MatchString(s.ReadFile("stdout")) {
			return "no line matches " + args[0]
		}
		return ""
	})
}

func (s *story) update(args []string) {
	request := &spotdv1.SpotRequest{Name: args[0], Spec: &spotdv1.Spec{}}
	s.Check(protojson.Unmarshal([]byte(args[2]), request.Spec))
	_, err := s.daemon.Client().UpdateSpotRequest(context.Background(), &spotdv1.UpdateSpotRequestRequest{
		SpotRequest: request, UpdateMask: &fieldmaskpb.FieldMask{Paths: strings.Split(args[1], ",")},
	})
	s.Check(err)
}

func (s *story) noteEtag([]string) {
	plan := &spotdv1.PlanResponse{}
	s.Check(protojson.Unmarshal([]byte(s.ReadFile("stdout")), plan))
	s.Setenv("ETAG", plan.GetEtag())
}

func TestEveryExampleRunsAsDeclared(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(filepath.Join(harness.Root(t), "examples", "*.yaml"))
	if err != nil || len(files) == 0 {
		t.Fatalf("found no examples: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			sim := harness.StartSim(t, ec2sim.Options{})
			d := harness.StartDaemon(t, sim.URL)
			d.MustCLI("apply", "-f", file, "--wait")
			if filepath.Base(file) == "dev-box.yaml" { // its schedule may have it stopped just now
				d.MustCLI("start", "dev-box", "--wait")
			}
			d.MustCLI("plan", "-f", file, "--detailed-exitcode")

			var declared, running float64
			for r, err := range d.Client().Requests(t.Context(), "") {
				if err != nil || r.GetStatus().GetPhase() != spotdv1.Status_Ready {
					t.Fatalf("the status is %v, %v; want Ready", r.GetStatus(), err)
				}
				declared += float64(max(r.GetSpec().GetCapacity(), r.GetStatus().GetTargetCapacity()))
			}
			for _, i := range sim.LiveInstances() {
				if !i.ReadyAt.IsZero() {
					running += i.Weight
				}
			}
			if declared == 0 || running < declared {
				t.Errorf("%v of capacity is ready in EC2, want %v", running, declared)
			}
		})
	}
}
