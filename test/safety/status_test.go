package safety

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A status says what is so, and suggests only what can be done.

// wantWaitToFail checks that a client's wait ends early, for a cause.
func wantWaitToFail(s *scenario.Scenario, reason spotdv1.Reason) {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), time.Minute)
	defer cancel()
	waiter := &client.Client{SpotRequestServiceClient: s.API()}
	_, err := waiter.Wait(ctx, []client.Goal{client.Ready(s.Get())}, nil)
	if failure, _ := errors.AsType[*client.WaitError](err); failure == nil || failure.Condition.GetReason() != reason {
		s.T.Fatalf("in phase %v, a wait returned %v; want it to fail with %v", s.Status().Phase, err, reason)
	}
}

func TestAOneTimeRequestSaysThatEC2TookItsInstances(t *testing.T) {
	type loss struct{ of, taken int }
	forCases(t, scenario.AllKinds, map[string]loss{"both": {2, 2}, "one of eight": {8, 1}}, func(s *scenario.Scenario, kind scenario.Kind, loss loss) {
		s.Reach(kind.Lines(), oneTime, capacity(loss.of))
		s.Reclaim(s.Live()[:loss.taken]...)
		s.Pass(settling)
		s.WantRunning(loss.of-loss.taken, oldImage)
		wantWaitToFail(s, spotdv1.Reason_REASON_INTERRUPTED)
		expect.Equal(s.T, "whether the loss blocks", s.WantCondition(spotdv1.Reason_REASON_INTERRUPTED, "EC2").Blocking, true)

		// The loss is remembered when the rest have finished, and EC2 has forgotten it.
		for _, i := range s.Live() {
			s.Outsider.Terminate(i.ID)
		}
		s.AwaitPhase(spotdv1.Status_Finished)
		s.Stop()
		s.Pass(24 * time.Hour)
		s.Start()
		s.Pass(settling)
		wantWaitToFail(s, spotdv1.Reason_REASON_INTERRUPTED)
	})
}

func TestAOneTimeRequestThatEndedUnseenIsFinishedWithItsOutcomeUnknown(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Apply(kind.Lines(), oneTime, capacity(2))
		s.Pass(500 * time.Millisecond)
		s.Kill()
		expect.Equal(s.T, "requested and launched before the crash", []int{requested(s), len(s.Launched())}, []int{2, 0})
		s.Pass(time.Minute)
		for _, i := range s.Live() {
			s.Outsider.Terminate(i.ID)
		}
		s.Pass(7 * 24 * time.Hour)
		s.Start()
		s.Pass(2 * settling)

		expect.Equal(s.T, "launches", len(s.Launched()), 2)
		wantPhase(s, spotdv1.Status_Finished)
		wantWaitToFail(s, spotdv1.Reason_REASON_OUTCOME_UNKNOWN)
	})
}

func TestAnExpiredRequestSaysWhatStillRunsAndWhatThatCosts(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		cost := s.Reach(kind.Lines(), capacity(8), "instance_types: [p3.2xlarge]", scenario.ValidFor(2*time.Minute)).HourlySpotCost
		s.Pass(settling)
		s.WantRunning(8, oldImage)
		wantPhase(s, spotdv1.Status_Finished)
		s.WantCondition(spotdv1.Reason_REASON_EXPIRED, "8 ", fmt.Sprintf("$%.2f", cost))
	})
}

func TestThePriceCapIsNamedByThePlanAndTheStatus(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		lines := []string{kind.Lines("max_total_price: 0.10"), capacity(8)}
		warnings := s.Plan(lines...).Warnings
		s.Apply(lines...)
		s.Pass(settling)
		if live := len(s.Live()); live == 0 || live >= 8 {
			s.T.Fatalf("%d instances run, so the cap holds nothing back", live)
		}
		wantNoCondition(s, spotdv1.Reason_REASON_UNREACHABLE)
		wantPhase(s, spotdv1.Status_Holding)
		s.WantWords("the fix", s.WantCondition(spotdv1.Reason_REASON_PRICE_CAP).Fix, "max_total_price")
		if len(warnings) != 1 || warnings[0].Reason != spotdv1.Reason_REASON_PRICE_CAP {
			s.T.Errorf("the plan warns of %v", warnings)
		}
		expect.Equal(s.T, "warnings for what fits", len(s.Plan(lines[0], capacity(1)).Warnings), 0)
	})
}

func TestTheStatusSaysHowManyDrainAndUntilWhen(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(20), "drain: {timeout: 40m}")
		s.Pass(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)))
		until := time.Now().Add(40 * time.Minute).UTC().Format("15:04")
		s.Scale(0)
		s.Pass(time.Minute)
		s.WantRunning(20, oldImage)

		c := s.WantCondition(spotdv1.Reason_REASON_DRAINING, "20 draining, until "+until+" UTC")
		expect.Equal(s.T, "whether the drain blocks", c.Blocking, false)
		expect.Equal(s.T, "draining capacity", s.Status().DrainingCapacity, 20)
		s.Confirm(spotdv1.Hook_HOOK_DRAIN, s.Awaiting(spotdv1.Hook_HOOK_DRAIN)...)
		s.AwaitPhase(spotdv1.Status_Ready)
		wantNoCondition(s, spotdv1.Reason_REASON_DRAINING)
	})
}

func TestAFleetThatStaysModifyingGetsACondition(t *testing.T) {
	forCases(t, scenario.Fleets, map[string]int32{"scale-in": 1, "scale-out": 5}, func(s *scenario.Scenario, kind scenario.Kind, target int32) {
		fleet := s.Reach(kind.Lines(), capacity(3)).Groups[0].Id
		s.Sim.SetModifyTime(10 * time.Minute)
		s.Scale(target)
		s.Pass(20 * time.Second)
		wantNoCondition(s, spotdv1.Reason_REASON_MODIFYING)
		for _, wait := range []time.Duration{time.Minute, 5 * time.Minute} {
			s.Pass(wait)
			expect.Equal(s.T, "the fleet's state", s.Fleet(fleet).State, "modifying")
			s.WantRunning(3, oldImage)
			if c := s.WantCondition(spotdv1.Reason_REASON_MODIFYING); !c.WaitingHelps || c.Code+c.Detail == "" {
				s.T.Errorf("want EC2's words, and that waiting helps: %v", c)
			}
		}
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(int(target), oldImage)
		wantNoCondition(s, spotdv1.Reason_REASON_MODIFYING)
	})
}

func TestAOneTimeRequestIsNotToldToMakeAnEdit(t *testing.T) {
	type trouble struct {
		reason spotdv1.Reason
		line   string
	}
	troubles := map[string]trouble{
		"no capacity": {spotdv1.Reason_REASON_NO_CAPACITY, "instance_types: [c5.large]"},
		"a low price": {spotdv1.Reason_REASON_PRICE_TOO_LOW, "max_price: 0.001"},
	}
	forCases(t, scenario.AllKinds, troubles, func(s *scenario.Scenario, kind scenario.Kind, trouble trouble) {
		offerOnly(s, "m5.large")
		s.Apply(kind.Lines(), oneTime, trouble.line)
		fix := s.AwaitCause(trouble.reason).Fix
		s.WantRefusal(s.TryApply(nil, s.Request(kind.Lines(), oneTime)), spotdv1.ErrorReason_ERROR_REASON_INVALID, "one-time")

		edits, anew := regexp.MustCompile(`instance.types|zones|max_price|fallback`), regexp.MustCompile(`delete|new request`)
		if fix == "" || edits.MatchString(fix) && !anew.MatchString(fix) {
			s.T.Errorf("the fix is %q, though an edit is refused", fix)
		}
	})
}

func TestALastingRequestIsNotToldToEnforce(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		lines := []string{kind.Lines(), lasting, scenario.Image(oldImage, "security_groups: [sg-00000000000000001]")}
		s.Reach(lines...)
		s.Outsider.Call("ModifyInstanceAttribute", map[string]string{"InstanceId": s.Live()[0].ID, "GroupId.1": "sg-00000000000000002"})
		fix := s.AwaitCause(spotdv1.Reason_REASON_DRIFT).Fix
		s.WantRefusal(s.TryApply(nil, s.Request(append(lines, "on_drift: enforce")...)), spotdv1.ErrorReason_ERROR_REASON_INVALID, "on_drift")
		if fix == "" || strings.Contains(fix, "enforce") {
			s.T.Errorf("the fix is %q, though enforce is refused", fix)
		}
	})
}

func TestASuggestedAWSCommandNamesItsRegion(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		s.Reach(scenario.SpotInstance.Lines()) // spotcli starts only instances whose disks last.
		id := s.Live()[0].ID
		s.Outsider.Stop(id)
		s.WantWords("the fix", s.AwaitCause(spotdv1.Reason_REASON_STOPPED_BY_USER).Fix, "aws ec2 start-instances", id, "--region us-east-1")
	})
}

func TestAHeldSurgeIsNotToldToUseFallback(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2))
		startShortage(s)
		s.Apply(kind.Lines(), capacity(2), scenario.Image(newImage))
		expect.Equal(s.T, "the fix", s.AwaitCause(spotdv1.Reason_REASON_NO_CAPACITY).Fix, "add instance types or zones")
	})
}

func TestReadsThatHangShowInTheStatusWithinTwoTimeouts(t *testing.T) {
	const twoTimeouts = 65 * time.Second
	for name, hangs := range map[string]func(*simtest.Link){
		"every call":    func(l *simtest.Link) { l.Intercept((*simtest.Call).Hang) },
		"the instances": func(l *simtest.Link) { l.InterceptAction("DescribeInstances", (*simtest.Call).Hang) },
	} {
		t.Run(name, func(t *testing.T) {
			forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
				s.Reach(kind.Lines(), capacity(3))
				s.Pass(settling)
				hangs(s.Link)
				s.Pass(scenario.PollInterval + twoTimeouts)
				s.WantCondition(spotdv1.Reason_REASON_UNREACHABLE)
				wantPhase(s, spotdv1.Status_Holding)

				s.Pass(10 * time.Minute)
				s.Link.Restore()
				s.AwaitPhase(spotdv1.Status_Ready)
				expect.Equal(s.T, "launches", len(s.Launched()), 3)
			})
		})
	}
}

func TestOneReadThatHangsIsNoNews(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(3))
		s.Pass(settling)
		since := s.Status().PhaseTime.AsTime()
		var hung atomic.Bool
		s.Link.InterceptAction("DescribeInstances", func(c *simtest.Call) (*http.Response, error) {
			if hung.Swap(true) {
				return c.Send()
			}
			return c.Hang()
		})
		s.Pass(settling)
		expect.Equal(s.T, "a read hung", hung.Load(), true)
		expect.Equal(s.T, "ready since", s.Status().PhaseTime.AsTime(), since)
	})
}

func TestFallbackDoesNotClaimToCoverARolloutThatWaitsForSpot(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		lines := []string{kind.Lines(), capacity(6), "fallback: {max_capacity: 3, after: 10s}"}
		s.Reach(lines...)
		startShortage(s)
		s.Apply(append(lines, scenario.Image(newImage))...)
		s.Reclaim(s.Live()[0])
		s.Pass(settling)
		s.WantWords("the fix", s.WantCondition(spotdv1.Reason_REASON_NO_CAPACITY).Fix, "add", "replaces no outdated instance")
	})
}
