package machines

import (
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
