package machines

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// wantServing checks that the one instance that runs has the one volume.
func wantServing(s *scenario.Scenario) ec2sim.Instance {
	s.T.Helper()
	server := only(s, s.Live())
	expect.Equal(s.T, "the volume's instance", theVolume(s).AttachedTo, server.ID)
	return server
}

func TestAServerKeepsItsVolumeAndItsAddress(t *testing.T) {
	for i, kind := range scenario.AllKinds {
		scenario.Run(t, string(kind), hostile(uint64(i)+*firstSeed), func(s *scenario.Scenario) {
			k, dice := newKiller(s), rand.New(rand.NewPCG(*firstSeed, 0))
			k.at(bothSides("CreateVolume", "AttachVolume", "AssociateAddress", "ModifyVolume", "DisassociateAddress", "DeleteVolume")...)
			images, size, addresses := []string{simtest.Image, simtest.OtherImage}, 100, oneAddress
			apply := func() {
				s.Apply(kind.Lines(), threeZones, "instance_types: [m5.large, c5.large]", addresses, withVolume(images[0], size))
			}
			awaitServer := func(last string) string {
				k.until("a new instance is ready", func() bool {
					return slices.ContainsFunc(s.Members(), func(i *spotdv1.Instance) bool { return i.Ready && i.Id != last })
				})
				server := wantServing(s)
				expect.Equal(s.T, "the address's instance", address(s, simtest.ElasticIP).InstanceID, server.ID)
				expect.Equal(s.T, "image", server.Image, images[0])
				k.untilPhase(spotdv1.Status_Ready)
				return server.ID
			}
			apply()
			server := awaitServer("")
			for round := range 23 {
				k.at(bothSides("AttachVolume", "AssociateAddress")[dice.IntN(4)])
				if round%8 == 3 {
					slices.Reverse(images)
					size += 50
					apply()
				} else {
					s.Check(s.Sim.Interrupt(server, time.Duration(dice.IntN(3))*time.Minute))
				}
				server = awaitServer(server)
			}
			expect.Equal(s.T, "size", theVolume(s).SizeGiB, 250)
			expect.Equal(s.T, "attachments", len(theVolume(s).Attachments), 24)
			expect.Equal(s.T, "rollouts", len(s.Events(spotdv1.EventType_EVENT_TYPE_ROLLOUT_FINISHED)), 3)

			addresses = ""
			apply()
			k.untilPhase(spotdv1.Status_Ready)
			expect.Equal(s.T, "the dropped address's instance", address(s, simtest.ElasticIP).InstanceID, "")
			scenario.Must(s.API().DeleteSpotRequest(s.T.Context(), &spotdv1.DeleteSpotRequestRequest{Name: s.Name, DiscardDisks: true}))(s.T)
			k.until("it is gone", func() bool { return s.Get() == nil })
			k.wantAllDone()
			wantVolumesHandledGently(s)
			for _, v := range s.Sim.World().Volumes {
				expect.Equal(s.T, "deleted: "+v.ID, v.Deleted, true)
			}
			expect.Equal(s.T, "other calls for addresses", len(s.Calls("AllocateAddress", "ReleaseAddress")), 0)
		})
	}
}

func TestARolloutWithAVolumeDipsAndThePlanSaysSo(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), threeZones, withVolume(simtest.Image, 100))
		plan := s.Apply(k.Lines(), threeZones, withVolume(ec2sim.UnhealthyImage, 100))
		expect.Equal(s.T, "lowest ready capacity", plan.Impact.LowestReadyCapacity, 0)
		s.WantWords("the notes", strings.Join(plan.Notes, "\n"), "dips")
		s.Await("the old image is back", func(status *spotdv1.Status) bool {
			return status.Phase == spotdv1.Status_RolledBack && status.ReadyCapacity == 1
		})
		expect.Equal(s.T, "image after the rollback", wantServing(s).Image, simtest.Image)
		wantVolumesHandledGently(s)
	})
}

func TestAVolumePinsItsZoneEvenWhileSpotdIsDown(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "subnets: []", withVolume(simtest.Image, 100))
		first := wantServing(s)
		s.Stop()
		s.Sim.SetCapacity(ec2sim.Capacity{Zone: first.Zone, Available: false})
		s.Reclaim(first)
		s.Pass(30 * time.Minute)
		s.Start()
		s.Pass(30 * time.Minute)
		expect.Equal(s.T, "launches while its zone is empty", len(s.Launched()), 1)
		s.WantWords("the fix", s.WantCondition(spotdv1.Reason_REASON_NO_CAPACITY).Fix, "zone of its persistent volumes")
		s.Sim.SetCapacity(ec2sim.Capacity{Zone: first.Zone, Available: true})
		s.AwaitPhase(spotdv1.Status_Ready)
		wantServing(s)
	})
}

func TestAVolumeGoesToOnDemandAndBack(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), threeZones, oneAddress, withVolume(simtest.Image, 100), "fallback: {max_capacity: 1}")
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Reclaim(s.Live()...)
		s.Pass(15 * time.Minute)
		expect.Equal(s.T, "lifecycle in the shortage", wantServing(s).Lifecycle, ec2sim.OnDemand)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Pass(45 * time.Minute)
		server := wantServing(s)
		expect.Equal(s.T, "lifecycle afterwards", server.Lifecycle, ec2sim.Spot)
		expect.Equal(s.T, "the address's instance", address(s, simtest.ElasticIP).InstanceID, server.ID)
		expect.Equal(s.T, "launches", len(s.Launched()), 3)
		wantVolumesHandledGently(s)
	})
}

func TestAScaleInKeepsVolumesForTheNextScaleOut(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		attached := func() (ids []string) {
			for _, v := range dataVolumes(s) {
				if v.AttachedTo != "" {
					ids = append(ids, v.ID)
				}
			}
			return ids
		}
		lines := func(image string) []string {
			return []string{scenario.SpotInstance.Lines(), threeZones, withVolume(image, 100)}
		}
		s.Reach(append(lines(simtest.Image), "capacity: 5")...)
		s.Scale(2)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Pass(5 * time.Minute)
		serving := attached()
		expect.Equal(t, "volumes in use", len(serving), 2)

		s.Reclaim(s.Live()...)
		s.Pass(10 * time.Minute)
		s.Reach(lines(simtest.OtherImage)...)
		expect.Equal(t, "volumes in use after replacements", strings.Join(attached(), " "), strings.Join(serving, " "))
		s.Scale(0)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Scale(5)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "volumes in use after the scale-out", len(attached()), 5)
		expect.Equal(t, "volumes ever made", len(dataVolumes(s)), 5)
		expect.Equal(t, "launches", len(s.Launched()), 5+2+2+5)
	})
}

func TestAVolumeIsDeletedOnlyWithConsent(t *testing.T) {
	server := withVolume(simtest.Image, 100)
	scenario.Run(t, "a delete keeps it for the next request of that name", scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(threeZones, server)
		s.Delete()
		s.Pass(time.Minute)
		expect.Equal(s.T, "strays", len(s.Strays()), 1)
		s.Reach(threeZones, server)
		wantServing(s)
		deleteDiscarding(s)
		expect.Equal(s.T, "deleted", dataVolumes(s)[0].Deleted, true)
	})
	for name, lines := range map[string][]string{"it is dropped": nil, "its zone is dropped": {server, "subnets: [" + simtest.SubnetB + "]"}} {
		scenario.Run(t, name, scenario.Realistic, func(s *scenario.Scenario) {
			s.Reach(server)
			volume := theVolume(s).ID
			expect.Equal(s.T, "discarded", strings.Join(s.Plan(lines...).Impact.DiscardedVolumes, " "), volume)
			expect.Equal(s.T, "replaced", s.Plan(lines...).Impact.ReplacedInstances, 1)
			s.WantRefusal(s.TryApply(nil, s.Request(lines...)), disksAtRisk)
			applyDiscarding(s, lines...)
			s.Pass(20 * time.Minute)
			expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Ready)
			expect.Equal(s.T, "deleted", dataVolumes(s)[0].Deleted, true)
			wantVolumesHandledGently(s)
		})
	}
	scenario.Run(t, "a rollback wants it back", scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(server)
		applyDiscarding(s, scenario.Image(ec2sim.UnhealthyImage))
		s.AwaitRollback()
		s.Pass(5 * time.Minute)
		wantServing(s)
	})
	scenario.Run(t, "no blank one takes the place of one that is lost", scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(server)
		s.Scale(0)
		s.Pass(10 * time.Minute)
		s.Outsider.Call("DeleteVolume", map[string]string{"VolumeId": theVolume(s).ID})
		s.Scale(1)
		s.Pass(10 * time.Minute)
		s.WantCondition(spotdv1.Reason_REASON_VOLUME, "has been deleted")
		expect.Equal(s.T, "ready", s.Status().ReadyCapacity, 0)
		expect.Equal(s.T, "volumes ever made", len(dataVolumes(s)), 1)
		applyDiscarding(s, server)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(s.T, "volumes ever made, with consent", len(dataVolumes(s)), 2)
	})
}

func TestAVolumeIsFoundAgainAfterLostState(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "subnets: ["+simtest.SubnetC+"]", withVolume(simtest.Image, 100))
		stray := wantServing(s)
		s.Pause()
		fresh := s.NewDaemon()
		fresh.Apply(k.Lines(), threeZones, withVolume(simtest.Image, 100))
		fresh.Pass(10 * time.Minute)
		fresh.WantCondition(spotdv1.Reason_REASON_VOLUME, stray.ID, "not an instance of this request")
		expect.Equal(s.T, "the volume's instance", theVolume(s).AttachedTo, stray.ID)

		s.Delete()
		s.Stop()
		fresh.AwaitPhase(spotdv1.Status_Ready)
		wantServing(s)
		expect.Equal(s.T, "owner", theVolume(s).Tags["spotd:owner"], fresh.StoreID())
	})
}

func TestAnAddressMovesOnceTheReplacementIsReadyAndBeforeTheOldInstanceEnds(t *testing.T) {
	const two = "elastic_ips: [" + simtest.ElasticIP + ", " + simtest.OtherElasticIP + "]"
	opts := scenario.Realistic
	opts.EventsQueue = true
	scenario.RunKinds(t, scenario.AllKinds, opts, func(s *scenario.Scenario, k scenario.Kind) {
		s.WantRefusal(s.TryApply(nil, s.Request(k.Lines(), "capacity: 3", two)), invalid, "one for each instance")
		s.WantRefusal(s.TryApply(nil, s.Request(k.Lines(), "elastic_ips: [eipalloc-00000000000000009]")), invalid, "was not found")
		s.Reach(k.Lines(), "capacity: 2", two)
		s.Reach(k.Lines(), "capacity: 2", two, scenario.Image(simtest.OtherImage))
		s.Check(s.Sim.Interrupt(address(s, simtest.ElasticIP).InstanceID, 5*time.Minute))
		s.Pass(15 * time.Minute)
		for id, moves := range map[string]int{simtest.ElasticIP: 3, simtest.OtherElasticIP: 2} {
			history := address(s, id).Associations
			expect.Equal(s.T, "associations of "+id, len(history), moves)
			for i, a := range history {
				ready := s.Instance(a.InstanceID).ReadyAt
				if ready.IsZero() || a.AssociatedAt.Before(ready) || i > 0 && (history[i-1].EndedBy != ec2sim.ByDisassociateAddress || a.AssociatedAt.Sub(history[i-1].EndedAt) > time.Second) {
					s.T.Errorf("%s went through %+v", id, history)
				}
			}
		}
	})
}

func TestAnAddressIsNeverTakenFromAnother(t *testing.T) {
	scenario.Test(t, hostile(1), func(s *scenario.Scenario) {
		other := s.Of("other")
		other.Reach()
		theirs := only(s, s.Live()).ID
		s.Reach(oneAddress)
		s.WantRefusal(s.TryApply(nil, other.Request(oneAddress)), invalid, "listed by the request web")
		s.Apply(oneAddress, scenario.Image(simtest.OtherImage))
		s.Outsider.Call("AssociateAddress", map[string]string{"AllocationId": simtest.ElasticIP, "InstanceId": theirs})
		s.Pass(30 * time.Minute)
		expect.Equal(t, "the address's instance", address(s, simtest.ElasticIP).InstanceID, theirs)
		s.WantCondition(spotdv1.Reason_REASON_ADDRESS, theirs)
		expect.Equal(t, "phase", s.Status().Phase, spotdv1.Status_Holding)
		other.Delete()
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "the address's instance, once it is free", address(s, simtest.ElasticIP).InstanceID, only(s, s.Live()).ID)
	})
}

func TestARequestThatIsCancelledAsItLaunchesAgainLeaksNothing(t *testing.T) {
	for seed := range seeds(12) {
		scenario.Run(t, fmt.Sprint("seed ", seed), hostile(seed), func(s *scenario.Scenario) {
			s.Reach(scenario.SpotInstance.Lines(), withVolume(simtest.Image, 100))
			s.Pause()
			s.Apply(scenario.SpotInstance.Lines(), withVolume(simtest.OtherImage, 100))
			s.Reclaim(s.Live()...)
			s.Pass(time.Duration(seed%6) * 400 * time.Millisecond)
			s.Resume()
			s.Pass(20 * time.Minute)
			s.WantRunning(1, simtest.OtherImage)
		})
	}
}

func TestAReplacementGetsTheAddressInUseAndNotASpareOne(t *testing.T) {
	const two = "elastic_ips: [" + simtest.ElasticIP + ", " + simtest.OtherElasticIP + "]"
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "elastic_ips: ["+simtest.OtherElasticIP+"]")
		s.Reach(k.Lines(), two, scenario.Image(simtest.OtherImage))
		s.Reclaim(s.Live()...)
		s.Pass(10 * time.Minute)
		expect.Equal(s.T, "the address's instance", address(s, simtest.OtherElasticIP).InstanceID, only(s, s.Live()).ID)
		expect.Equal(s.T, "uses of the spare one", len(address(s, simtest.ElasticIP).Associations), 0)
	})
}

func TestAnEarlierVolumeThatIsNotEncryptedIsNotPassedOffAsOne(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(withVolume(simtest.Image, 100))
		s.Delete()
		s.Apply(strings.Replace(withVolume(simtest.Image, 100), "persistent", "encrypted: true, persistent", 1))
		s.AwaitPhase(spotdv1.Status_Holding)
		s.WantCondition(spotdv1.Reason_REASON_VOLUME, theVolume(s).ID, "not encrypted")
	})
}

func TestAQuickScaleOutIsNotReadyWithoutItsAddress(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(scenario.SpotInstance.Lines(), oneAddress)
		s.Scale(0)
		s.Eventually("its request is forgotten", func() bool { return len(s.Groups())+len(s.Members()) == 0 })
		s.Scale(1)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "the address's instance", address(s, simtest.ElasticIP).InstanceID, only(s, s.Live()).ID)
	})
}

func TestAPauseStopsTheDeletionOfVolumesBetweenTwoAttempts(t *testing.T) {
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		const count = 5
		s.Reach(scenario.SpotInstance.Lines(), fmt.Sprint("capacity: ", count), withVolume(simtest.Image, 10))
		var attempts atomic.Int32
		paused := make(chan struct{})
		s.Link.InterceptAction("DeleteVolume", func(c *simtest.Call) (*http.Response, error) {
			if attempts.Add(1) > count {
				return c.Send()
			}
			<-paused
			return nil, io.ErrUnexpectedEOF
		})
		scenario.Must(s.API().DeleteSpotRequest(s.T.Context(), &spotdv1.DeleteSpotRequestRequest{Name: s.Name, DiscardDisks: true}))(s.T)
		s.Eventually("every volume has had its first attempt", func() bool { return attempts.Load() == count })
		s.Pause()
		close(paused)
		s.Pass(time.Minute)
		expect.Equal(s.T, "deletions while paused", len(s.Calls("DeleteVolume")), 0)

		s.Resume()
		s.AwaitGone()
		expect.Equal(s.T, "deletions", len(s.Calls("DeleteVolume")), count)
	})
}

func TestTagsThatOthersChangeOnAPersistentVolumeAreDrift(t *testing.T) {
	t.Parallel()
	for policy, wantTag := range map[string]string{"report": "never", "repair": "daily"} {
		scenario.Run(t, policy, scenario.Options{PollInterval: 15 * time.Second}, func(s *scenario.Scenario) {
			lines := []string{"capacity: 1", "volume_tags: {backup: daily}", "on_drift: " + policy, withVolume(simtest.Image, 5)}
			s.Reach(lines...)
			s.Outsider.SetTag(theVolume(s).ID, "backup", "never")
			drift := s.Plan(lines...).Drift
			if len(drift) != 1 {
				s.T.Fatalf("the plan's drift is %v", drift)
			}
			s.WantWords("the drift", drift[0].Message, theVolume(s).ID, "backup")
			s.Pass(time.Minute)
			expect.Equal(s.T, "the tag", theVolume(s).Tags["backup"], wantTag)
			expect.Equal(s.T, "drift events", len(s.Events(spotdv1.EventType_EVENT_TYPE_DRIFT)), 1)
			expect.Equal(s.T, "the status tells of it", len(s.Status().Conditions) > 0, policy == "report")
		})
	}
}
