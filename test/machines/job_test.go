package machines

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const job = "lifetime: job"

// work has each instance that has run for some time shut itself down.
func work(s *scenario.Scenario, takes time.Duration) {
	for _, i := range s.Live() {
		if i.State == ec2sim.Running && i.Runs[0].WarnedAt.IsZero() && time.Since(i.RunningAt) >= takes {
			s.Check(s.Sim.ShutDown(i.ID))
		}
	}
}

func completions(s *scenario.Scenario) int {
	return len(s.Instances(func(i ec2sim.Instance) bool { return i.Runs[0].EndedBy == ec2sim.EndedByShutdown }))
}

func wantOutcomes(s *scenario.Scenario, want *spotdv1.JobStatus) {
	s.T.Helper()
	if got := s.Status().Job; !proto.Equal(got, want) {
		s.T.Errorf("the job's counts are %v, and not %v", got, want)
	}
}

func wantNothingLeft(s *scenario.Scenario) {
	s.T.Helper()
	world := s.Sim.World()
	if slices.ContainsFunc(world.Instances, func(i ec2sim.Instance) bool { return i.State != ec2sim.Terminated }) ||
		slices.ContainsFunc(world.Fleets, func(f ec2sim.Fleet) bool { return f.Live }) || slices.ContainsFunc(world.SpotRequests, func(r ec2sim.SpotRequest) bool { return r.Live }) {
		s.T.Errorf("EC2 still has something of the job; its status is %v", s.Status())
	}
}

func TestAJobOfEightCompletesEightTimes(t *testing.T) {
	for seed := range seeds(12) {
		kind := scenario.AllKinds[seed%3]
		scenario.Run(t, fmt.Sprint(kind, " seed ", seed), hostile(seed), func(s *scenario.Scenario) {
			k, dice := newKiller(s), rand.New(rand.NewPCG(seed, 1))
			lines := []string{kind.Lines(), job, "capacity: 8", threeZones}
			if seed%2 == 1 {
				lines = append(lines, "fallback: {after: 1m, max_capacity: 3}")
			}
			s.Apply(lines...)
			k.until("an instance runs", func() bool { return len(s.Live()) > 0 })
			s.Check(s.Sim.Interrupt(s.Live()[0].ID, time.Minute))
			writes := bothSides("CreateFleet", "RequestSpotFleet", "RequestSpotInstances", "DeleteFleets", "CancelSpotFleetRequests", "CancelSpotInstanceRequests")
			for minute := 0; s.Status().GetPhase() != spotdv1.Status_Finished; minute++ {
				live, rough := s.Live(), minute < 90
				if len(live)+completions(s) > 8 || minute > 600 {
					s.T.Fatalf("after %d minutes, %d have completed and %d run; the status is %v", minute, completions(s), len(live), s.Status())
				}
				if onDemand := lists.Filter(live, func(i ec2sim.Instance) bool { return i.Lifecycle == ec2sim.OnDemand }); len(onDemand) > 3 {
					s.T.Fatalf("%d on-demand instances run", len(onDemand))
				}
				switch roll := dice.IntN(12); {
				case !rough:
					s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
				case roll < 4 && len(live) > 0:
					if victim := live[dice.IntN(len(live))]; victim.Lifecycle == ec2sim.Spot && victim.Runs[0].WarnedAt.IsZero() {
						s.Check(s.Sim.Interrupt(victim.ID, time.Duration(dice.IntN(3))*time.Minute))
					}
				case roll < 6:
					s.Sim.SetCapacity(ec2sim.Capacity{Available: dice.IntN(2) == 0})
				case roll < 9:
					k.at(writes[dice.IntN(len(writes))])
				case roll == 9:
					s.Stop()
					s.Pass(time.Duration(dice.IntN(15)) * time.Minute)
					work(s, 25*time.Minute)
					s.Start()
				}
				work(s, 25*time.Minute)
				k.pass(time.Minute)
			}
			k.pass(30 * time.Minute)
			interrupted := s.Instances(func(i ec2sim.Instance) bool { return i.EndedBy == ec2sim.EndedByInterruption })
			expect.Equal(s.T, "completions", completions(s), 8)
			expect.Equal(s.T, "launches", len(s.Launched()), 8+len(interrupted))
			wantOutcomes(s, &spotdv1.JobStatus{Completed: 8, Interrupted: int32(len(interrupted))})
			wantNothingLeft(s)
		})
	}
}

func TestHowAnInstanceEndsDecidesWhetherItsWorkIsRunAgain(t *testing.T) {
	opts := scenario.Realistic
	opts.PollInterval = 15 * time.Second
	scenario.RunKinds(t, scenario.AllKinds, opts, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), job, "capacity: 5", "max_runtime: 1h")
		ids := scenario.IDs(s.Live())
		s.Check(s.Sim.ShutDown(ids[0]))
		s.Outsider.Terminate(ids[1])
		s.Check(s.Sim.Interrupt(ids[2], 0))
		s.Check(s.Sim.Interrupt(ids[3], 2*time.Minute))
		s.Pass(time.Minute)
		s.Check(s.Sim.ShutDown(ids[3]))
		s.Pass(20 * time.Minute)
		wantOutcomes(s, &spotdv1.JobStatus{Completed: 2, Interrupted: 2})
		expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Ready)

		s.Pass(35 * time.Minute)
		wantState(s, ids[4], ec2sim.Running)
		for _, i := range s.Live() {
			if i.ID != ids[4] {
				s.Check(s.Sim.ShutDown(i.ID))
			}
		}
		s.AwaitPhase(spotdv1.Status_Finished)
		overrun := s.Instance(ids[4])
		expect.Equal(s.T, "minutes until it was ended", int(overrun.EndedAt.Sub(overrun.LaunchedAt).Round(time.Minute).Minutes()), 60)
		wantOutcomes(s, &spotdv1.JobStatus{Completed: 4, Interrupted: 2, Overrun: 1})
		s.WantCondition(spotdv1.Reason_REASON_OVERRUN)

		s.Scale(7)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(s.T, "running after a raise", len(s.Live()), 2)
		s.Delete()
		wantNothingLeft(s)
	})
}

func TestQuickCompletionsDoNotTripTheBreaker(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Apply(k.Lines(), job, "capacity: 10")
		for _, capacity := range []int32{10, 20, 30} {
			s.Scale(capacity)
			start := time.Now()
			s.Eventually("all are done", func() bool { work(s, 0); return s.Status().GetJob().GetCompleted() == capacity })
			expect.Equal(s.T, "held up", time.Since(start) > 3*time.Minute, false)
			expect.Equal(s.T, "conditions", len(s.Status().Conditions), 0)
		}
		expect.Equal(s.T, "launches", len(s.Launched()), 30)
	})
}

func TestWorkWhoseEndIsUnknownIsNotRunAgain(t *testing.T) {
	for name, awaited := range map[string]bool{"seen to run": true, "never seen": false} {
		t.Run(name, func(t *testing.T) {
			scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
				s.Sim.SetCapacity(ec2sim.Capacity{Available: awaited})
				s.Apply(k.Lines(), job, "capacity: 3")
				s.Pass(2 * time.Minute)
				s.Stop()
				s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
				s.Pass(30 * time.Minute)
				work(s, 0)
				s.Pass(12 * time.Hour)
				s.Start()
				s.AwaitPhase(spotdv1.Status_Finished)
				wantOutcomes(s, &spotdv1.JobStatus{Unknown: 3})
				s.WantCondition(spotdv1.Reason_REASON_OUTCOME_UNKNOWN, "3 instances")
				s.Pass(time.Hour)
				expect.Equal(s.T, "launches", len(s.Launched()), completions(s))
			})
		})
	}
}

func TestNoChangeToAJobEndsWorkThatHasBegun(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(3)})
		s.Apply(k.Lines(), job, "capacity: 6")
		s.Pass(10 * time.Minute)
		impact := s.Apply(k.Lines(), job, "capacity: 2", scenario.Image(simtest.OtherImage)).Impact
		expect.Equal(s.T, "planned ends", impact.ReplacedInstances+impact.RemovedInstances, 0)
		s.Pass(5 * time.Minute)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Pass(30 * time.Minute)
		s.WantRunning(3, simtest.Image)
		work(s, 0)
		s.Scale(4)
		s.Pass(10 * time.Minute)
		s.WantRunning(1, simtest.OtherImage)
		expect.Equal(s.T, "launches", len(s.Launched()), 4)
	})
}

func TestAJobThatCannotBootRunsAgainOnceItIsMended(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Apply(k.Lines(), job, "capacity: 2", scenario.Image(ec2sim.DyingImage))
		s.Pass(time.Hour)
		s.WantCondition(spotdv1.Reason_REASON_BOOT_FAILURE)
		expect.Equal(s.T, "launches are bounded", len(s.Launched()) < 25, true)
		s.Reach(k.Lines(), job, "capacity: 2")
		wantOutcomes(s, &spotdv1.JobStatus{})
	})
}

func TestAnInterruptedJobCarriesOnFromItsVolume(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), job, threeZones, withVolume(simtest.Image, 100))
		for range 3 {
			s.Reclaim(wantServing(s))
			s.Pass(10 * time.Minute)
		}
		s.Check(s.Sim.ShutDown(wantServing(s).ID))
		s.AwaitPhase(spotdv1.Status_Finished)
		expect.Equal(s.T, "launches", len(s.Launched()), 4)
	})
}

func TestTheVolumeOfFinishedWorkGoesToNoOtherWork(t *testing.T) {
	for finishes := range 2 {
		scenario.Run(t, fmt.Sprint("unit ", finishes), scenario.Realistic, func(s *scenario.Scenario) {
			s.Reach(scenario.SpotInstance.Lines(), job, "capacity: 2", withVolume(simtest.Image, 100))
			volumes := dataVolumes(s)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
			s.Reclaim(s.Instance(volumes[1-finishes].AttachedTo))
			s.Pass(5 * time.Minute)
			s.Check(s.Sim.ShutDown(volumes[finishes].AttachedTo))
			s.Pass(5 * time.Minute)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
			s.AwaitPhase(spotdv1.Status_Ready)
			expect.Equal(s.T, "the interrupted unit's volume is on", dataVolumes(s)[1-finishes].AttachedTo, only(s, s.Live()).ID)
			s.Scale(3)
			s.AwaitPhase(spotdv1.Status_Ready)
			expect.Equal(s.T, "attachments of the finished unit's volume", len(dataVolumes(s)[finishes].Attachments), 1)
		})
	}
}

func TestAnInstanceThatShutsDownInItsDrainHasStillOverrun(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(job, "max_runtime: 20m", "drain: {timeout: 10m}")
		s.Check(s.Sim.ShutDown(s.AwaitHook(spotdv1.Hook_HOOK_DRAIN)[0]))
		s.AwaitPhase(spotdv1.Status_Finished)
		wantOutcomes(s, &spotdv1.JobStatus{Overrun: 1})
	})
}

func TestARestoredJobRunsNoWorkTwice(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), job, "capacity: 3")
		ids := scenario.IDs(s.Live())
		restore := s.BackUp()
		s.Check(s.Sim.ShutDown(ids[0]))
		s.Check(s.Sim.Interrupt(ids[1], 0))
		s.Pass(10 * time.Minute)
		restore()
		s.Resume()
		s.Pass(10 * time.Minute)
		expect.Equal(s.T, "launches", len(s.Launched()), 4)
		wantOutcomes(s, &spotdv1.JobStatus{Completed: 1}) // the interrupted instance's replacement is taken back

		s.Check(s.Sim.Interrupt(ids[2], 0))
		s.Pass(10 * time.Minute)
		wantOutcomes(s, &spotdv1.JobStatus{Completed: 1, Interrupted: 1})
		for _, i := range s.Live() {
			s.Check(s.Sim.ShutDown(i.ID))
		}
		s.AwaitPhase(spotdv1.Status_Finished)
		expect.Equal(s.T, "launches", len(s.Launched()), 5)
		wantOutcomes(s, &spotdv1.JobStatus{Completed: 3, Interrupted: 1})
	})
}

func TestAJobUnderAQuotaRunsInRounds(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(6)})
		s.Apply(k.Lines(), job, "capacity: 10")
		s.Eventually("it has finished", func() bool {
			work(s, 2*time.Minute)
			status := s.Status()
			if c := status.GetConditions(); len(c) > 0 && c[0].Blocking && !c[0].WaitingHelps {
				s.T.Fatalf("a wait would give up on %v", c[0])
			}
			return status.GetPhase() == spotdv1.Status_Finished
		})
		expect.Equal(s.T, "launches", len(s.Launched()), 10)
	})
}

func TestARestoredJobDoesNotRepeatWorkThatWasAwaited(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Apply(k.Lines(), job)
		s.Pass(time.Minute)
		restore := s.BackUp()
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Reclaim(s.Live()...)
		s.Pass(10 * time.Minute)
		s.Check(s.Sim.ShutDown(s.Live()[0].ID))
		s.Pass(2 * time.Hour) // EC2 forgets the replacement
		restore()
		s.Resume()
		s.Pass(20 * time.Minute)
		expect.Equal(s.T, "launches", len(s.Launched()), 2)
		wantOutcomes(s, &spotdv1.JobStatus{Unknown: 1})
	})
}
