package machines

import (
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

func TestARestoredServerKeepsTheInstanceThatHasItsVolumeNow(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), oneAddress, withVolume(simtest.Image, 100))
		restore := s.BackUp()
		s.Reach(k.Lines(), oneAddress, withVolume(simtest.OtherImage, 100))
		server := wantServing(s)
		restore()
		s.Resume()
		s.Pass(30 * time.Minute)

		expect.Equal(s.T, "the server", wantServing(s).ID, server.ID)
		expect.Equal(s.T, "the address's instance", address(s, simtest.ElasticIP).InstanceID, server.ID)
		expect.Equal(s.T, "launches", len(s.Launched()), 2)
		expect.Equal(s.T, "ready capacity", s.Status().ReadyCapacity, 1)
	})
}

func TestARestoredRequestWakesTheBoxesThatWereAddedSince(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, "capacity: 1")
		restore := s.BackUp()
		s.Reach(devBox, "capacity: 3")
		setState(s, stopped)
		s.AwaitPhase(spotdv1.Status_Stopped)
		restore()
		s.Apply(devBox, "capacity: 3", "state: stopped")
		s.Resume()
		s.Pass(30 * time.Minute)
		expect.Equal(t, "live instances", len(s.Live()), 0)

		s.Reach(devBox, "capacity: 3", "state: running")
		expect.Equal(t, "live instances", len(s.Live()), 3)
		expect.Equal(t, "launches", len(s.Launched()), 3)
	})
}

func TestWorkThatWasAddedToAJobSinceTheBackupIsNotRunTwice(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), job, "capacity: 2")
		restore := s.BackUp()
		s.Reach(k.Lines(), job, "capacity: 6")
		for _, i := range s.Live()[1:] {
			s.Check(s.Sim.ShutDown(i.ID))
		}
		s.Pass(5 * time.Minute)
		restore()
		expect.Equal(s.T, "planned launches", s.Apply(k.Lines(), job, "capacity: 6").Impact.AddedCapacity, 0)
		s.Resume()
		s.Pass(20 * time.Minute)
		expect.Equal(s.T, "launches", len(s.Launched()), 6)

		s.Apply(k.Lines(), job, "capacity: 7")
		s.Pass(5 * time.Minute)
		expect.Equal(s.T, "launches for work that is added after the resume", len(s.Launched()), 7)
	})
}

func TestARestoredJobLeavesALaterNamesakeThatIsNone(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), job)
		restore := s.BackUp()
		s.Delete()
		namesake := s.Reach(k.Lines()).Groups[0].Id
		restore()
		s.Resume()
		s.AwaitPhase(spotdv1.Status_Finished)
		if !slices.ContainsFunc(s.Strays(), func(stray *spotdv1.Stray) bool { return stray.Id == namesake }) {
			s.T.Errorf("%s is not among the strays %v", namesake, s.Strays())
		}
	})
}
