package capacity

import (
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// wantEachLaunchToldOnce checks that every instance that the simulator has launched has one event that says so.
func wantEachLaunchToldOnce(s *scenario.Scenario) {
	s.T.Helper()
	told := lists.Map(s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_LAUNCHED), func(e *spotdv1.Event) string { return e.GetInstance().GetId() })
	expect.Equal(s.T, "launches", slices.Sorted(slices.Values(told)), slices.Sorted(slices.Values(scenario.IDs(s.Launched()))))
}

func listingsWithoutTerminated(s *scenario.Scenario) int {
	return len(lists.Filter(s.Calls("DescribeInstances"), func(c ec2sim.Call) bool {
		return slices.Contains(slices.Collect(maps.Values(c.Params)), "shutting-down")
	}))
}

func TestAnInstanceThatAReadLeavesOutIsNotCountedAgain(t *testing.T) {
	t.Parallel()
	scenario.RunKinds(t, scenario.Fleets, scenario.Instant, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), "capacity: 4")
		s.Reach(kind.Lines(), "capacity: 2")
		s.Pass(10 * time.Minute)
		before := listingsWithoutTerminated(s)
		s.Reach(kind.Lines(), "capacity: 3")
		expect.Equal(s.T, "a read left them out", listingsWithoutTerminated(s) > before, true)
		s.Pass(time.Minute)
		wantEachLaunchToldOnce(s)
	})
}

func TestAnInstanceThatCameAndWentBetweenReadsIsFound(t *testing.T) {
	t.Parallel()
	comeAndGo := func(s *scenario.Scenario) {
		s.Reach("capacity: 2")
		s.Reach("capacity: 1")
		s.Pass(time.Minute)
		for range 2 {
			s.Check(s.Sim.Interrupt(s.Live()[0].ID, 0))
		}
	}
	scenario.Run(t, "by the next poll", scenario.Options{PollInterval: 15 * time.Second}, func(s *scenario.Scenario) {
		comeAndGo(s)
		s.Scale(2)
		s.Pass(16 * time.Second)
		wantEachLaunchToldOnce(s)
	})
	scenario.Run(t, "within a minute if no poll gets through", scenario.Options{PollInterval: time.Hour}, func(s *scenario.Scenario) {
		s.Reach("capacity: 2")
		s.Reach("capacity: 1")
		for i := range int32(14) {
			s.Scale(2 + i)
			if s.Pass(10 * time.Second); i == 6 {
				s.Check(s.Sim.Interrupt(s.Live()[0].ID, 0))
				launched := s.Launched()
				s.Check(s.Sim.Interrupt(launched[len(launched)-1].ID, 0))
			}
		}
		wantEachLaunchToldOnce(s)
	})
	scenario.Run(t, "by the first read after a start", scenario.Options{PollInterval: time.Minute}, func(s *scenario.Scenario) {
		comeAndGo(s)
		s.Restart()
		s.Pass(time.Second)
		wantEachLaunchToldOnce(s)
	})
}

func TestAnInstanceThatASpotInstanceRequestNoLongerNamesIsFound(t *testing.T) {
	t.Parallel()
	polled := scenario.Options{PollInterval: 15 * time.Second}
	replace := func(s *scenario.Scenario) {
		s.Outsider.Terminate(s.Live()[0].ID)
		s.Pass(20 * time.Second)
	}
	scenario.Run(t, "once", polled, func(s *scenario.Scenario) {
		s.Reach("kind: spot-instance", "capacity: 1")
		s.Kill()
		replace(s)
		replace(s)
		var calls atomic.Int32
		s.Link.InterceptAction("DescribeInstances", func(c *simtest.Call) (*http.Response, error) {
			if calls.Add(1) <= 2 { // the first attempt of both listings
				return nil, io.ErrUnexpectedEOF
			}
			return c.Send()
		})
		s.Start()
		s.Pass(20 * time.Minute) // spotd forgets the two, and EC2 does not
		wantEachLaunchToldOnce(s)
		replace(s)
		s.Pass(time.Minute)
		expect.Equal(s.T, "launches", len(s.Launched()), 4)
		wantEachLaunchToldOnce(s)
	})
	scenario.Run(t, "unless it ended before the adoption", polled, func(s *scenario.Scenario) {
		s.Reach("kind: spot-instance", "capacity: 1")
		adopting := s.Of("heir").Request("kind: spot-instance", "capacity: 1")
		adopting.Adopt = s.Groups()
		s.Release()
		replace(s)
		s.ReachAll(adopting)
		replace(s)
		s.Pass(time.Minute)
		expect.Equal(s.T, "ends", len(s.Of("heir").Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED)), 1)
	})
}

func TestInstancesThatFinishWhileSpotdIsDownDoNotOpenTheBreaker(t *testing.T) {
	t.Parallel()
	scenario.RunKinds(t, scenario.Fleets, scenario.Realistic, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), "capacity: 2")
		s.Kill()
		for range 3 {
			s.Pass(3 * time.Minute)
			for _, i := range s.Live() {
				s.Check(s.Sim.ShutDown(i.ID))
			}
			for len(s.Live()) < 2 { // Eventually needs a daemon.
				s.Pass(time.Second)
			}
		}
		s.Pass(time.Second) // the last two are still booting
		writes := s.WatchWrites()
		s.Start()
		s.Pass(time.Second)
		expect.Equal(s.T, "conditions", s.Status().Conditions, nil)
		s.Pass(5 * time.Minute)
		expect.Equal(s.T, "writes", writes("CreateTags"), nil)
		expect.Equal(s.T, "launches", len(s.Launched()), 8)
		wantEachLaunchToldOnce(s)
	})
}

func TestAJobReadsEveryInstance(t *testing.T) {
	t.Parallel()
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		s.Apply("capacity: 3", "lifetime: job")
		s.Eventually("three instances run", func() bool { return len(s.Members()) == 3 })
		s.Check(s.Sim.Interrupt(s.Live()[0].ID, 0))
		s.Pass(time.Minute)
		s.Apply("capacity: 3", "lifetime: job", "tags: {team: ci}")
		s.Pass(time.Minute)
		expect.Equal(s.T, "reads that left instances out", listingsWithoutTerminated(s), 0)
	})
}

func TestAnEndThatIsSeenLateHasEC2sTime(t *testing.T) {
	t.Parallel()
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		s.Reach("capacity: 1")
		s.Stop()
		s.Pass(time.Minute)
		victim := s.Live()[0].ID
		s.Check(s.Sim.Interrupt(victim, 0))
		s.Pass(10 * time.Minute)
		s.Start()
		s.Pass(time.Minute)
		listed := scenario.Must(s.API().ListInstances(s.T.Context(), &spotdv1.ListInstancesRequest{Name: s.Name, WithEnded: true}))(s.T)
		expect.Equal(s.T, "end", listed.Instances[0].EndTime.AsTime(), s.Instance(victim).EndedAt.Truncate(time.Second))
	})
}

func TestTheTimeOfAStopIsNotTakenForTheEnd(t *testing.T) {
	t.Parallel()
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		s.Reach("kind: spot-instance", "capacity: 1", "interruption_behavior: stop")
		victim, stopTime := s.Live()[0].ID, time.Now().UTC().Format(time.DateTime)
		s.Outsider.Stop(victim)
		s.Pass(time.Hour)
		transition := regexp.MustCompile(`\([^)]* GMT\)`)
		s.Link.InterceptAction("DescribeInstances", func(c *simtest.Call) (*http.Response, error) {
			reply := expect.Must(c.Send())
			defer reply.Body.Close()
			return c.Answer(transition.ReplaceAllString(string(expect.Must(io.ReadAll(reply.Body))), "("+stopTime+" GMT)"))
		})
		ended := time.Now()
		s.Outsider.Terminate(victim)
		s.Pass(time.Minute)
		listed := scenario.Must(s.API().ListInstances(s.T.Context(), &spotdv1.ListInstancesRequest{Name: s.Name, WithEnded: true}))(s.T)
		got := lists.Find(listed.Instances, func(i *spotdv1.Instance) bool { return i.Id == victim })
		expect.Equal(s.T, "the end is before the termination", got.EndTime.AsTime().Before(ended), false)
	})
}
