package safety

import (
	"io"
	"net/http"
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

const taggedOne = "capacity: 1\ntags: {team: ci}"

// untagAVolume makes a request, and removes its tag from its volume.
func untagAVolume(s *scenario.Scenario) {
	s.Reach(taggedOne)
	s.Outsider.RemoveTag(s.Live()[0].Volumes[0].ID, "team")
}

// loseReadsOfVolumes breaks the connection of each DescribeVolumes call for whose number, from 1, lost returns true.
func loseReadsOfVolumes(s *scenario.Scenario, lost func(n int32) bool) {
	var calls atomic.Int32
	s.Link.InterceptAction("DescribeVolumes", func(c *simtest.Call) (*http.Response, error) {
		if lost(calls.Add(1)) {
			return nil, io.ErrUnexpectedEOF
		}
		return c.Send()
	})
}

func TestAPlanSaysIfItCannotReadTheTagsOfVolumes(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		prevent func(*scenario.Scenario)
		want    spotdv1.Reason
	}{
		"denied":  {func(s *scenario.Scenario) { s.Check(s.Sim.Deny("ec2:DescribeVolumes")) }, spotdv1.Reason_REASON_PERMISSION},
		"failing": {func(s *scenario.Scenario) { s.Sim.AddFault(ec2sim.Fault{Action: "DescribeVolumes", Status: 500}) }, spotdv1.Reason_REASON_UNREACHABLE},
		"hanging": {func(s *scenario.Scenario) { s.Link.InterceptAction("DescribeVolumes", (*simtest.Call).Hang) }, spotdv1.Reason_REASON_UNREACHABLE},
	} {
		scenario.Run(t, name, scenario.Instant, func(s *scenario.Scenario) {
			untagAVolume(s)
			tc.prevent(s)
			warnings := s.Plan(taggedOne).Warnings
			if len(warnings) != 1 || warnings[0].Reason != tc.want {
				s.T.Fatalf("the warnings are %v, want one with %v", warnings, tc.want)
			}
			s.WantWords("the warning", warnings[0].Message, "tags of volumes", "DescribeVolumes")
		})
	}
}

func TestOneLostReadOfVolumesHidesNoDrift(t *testing.T) {
	t.Parallel()
	scenario.Run(t, "in a plan", scenario.Instant, func(s *scenario.Scenario) {
		untagAVolume(s)
		loseReadsOfVolumes(s, func(n int32) bool { return n == 1 })
		plan := s.Plan(taggedOne)
		expect.Equal(s.T, "drift and warnings", []int{len(plan.Drift), len(plan.Warnings)}, []int{1, 0})
	})
	scenario.Run(t, "while it is confirmed", scenario.Options{PollInterval: 2 * time.Second}, func(s *scenario.Scenario) {
		untagAVolume(s)
		loseReadsOfVolumes(s, func(n int32) bool { return n == 3 })
		s.Pass(50 * 2 * time.Second) // past the fortieth poll, but not the eightieth
		expect.Equal(s.T, "the volume's tag", s.Live()[0].Volumes[0].Tags["team"], "ci")
	})
}

func TestAPlanWarnsIfLostReadsLeaveDriftUnconfirmed(t *testing.T) {
	t.Parallel()
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		untagAVolume(s)
		loseReadsOfVolumes(s, func(n int32) bool { return n == 2 || n == 3 })
		plan := s.Plan(taggedOne)
		expect.Equal(s.T, "drift and warnings", []int{len(plan.Drift), len(plan.Warnings)}, []int{0, 1})
	})
}

func TestVolumeTagsThatMissTheirTurnAreReadSoonAfter(t *testing.T) {
	t.Parallel()
	const poll = 10 * time.Second
	scenario.Run(t, "the read is lost", scenario.Options{PollInterval: poll}, func(s *scenario.Scenario) {
		untagAVolume(s)
		loseReadsOfVolumes(s, func(n int32) bool { return n == 1 })
		s.Pass(45 * poll)
		expect.Equal(s.T, "the volume's tag", s.Live()[0].Volumes[0].Tags["team"], "ci")
	})
	scenario.Run(t, "writes overtake every poll", scenario.Options{PollInterval: poll}, func(s *scenario.Scenario) {
		untagAVolume(s)
		volume := s.Live()[0].Volumes[0].ID
		s.Link.InterceptAction("DescribeVolumes", func(c *simtest.Call) (*http.Response, error) {
			time.Sleep(4 * time.Second)
			return c.Send()
		})
		s.Pass(39 * poll)
		for i := range int32(60) {
			s.Scale(2 + i)
			s.Pass(3 * time.Second)
		}
		found := lists.Filter(s.Sim.World().Volumes, func(v ec2sim.Volume) bool { return v.ID == volume })
		expect.Equal(s.T, "the volume's tag", found[0].Tags["team"], "ci")
	})
	scenario.Run(t, "a write overtakes the read", scenario.Options{PollInterval: poll}, func(s *scenario.Scenario) {
		untagAVolume(s)
		var calls atomic.Int32
		s.Link.InterceptAction("DescribeVolumes", func(c *simtest.Call) (*http.Response, error) {
			if calls.Add(1) == 1 {
				time.Sleep(3 * time.Second)
			}
			return c.Send()
		})
		s.Pass(38 * poll)
		s.Eventually("the tags are being read", func() bool { return calls.Load() == 1 })
		s.Scale(2)
		s.Pass(5 * poll)
		expect.Equal(s.T, "the volume's tag", s.Live()[0].Volumes[0].Tags["team"], "ci")
		before := calls.Load()
		s.Pass(20 * poll)
		expect.Equal(s.T, "reads before the next turn", calls.Load()-before, 0)
	})
}

func TestTheStatusSaysWhileVolumeTagsCannotBeRead(t *testing.T) {
	t.Parallel()
	const poll = 10 * time.Second
	for name, tc := range map[string]struct {
		fault ec2sim.Fault
		want  spotdv1.Reason
	}{
		"denied":  {ec2sim.Fault{Action: "DescribeVolumes", Status: 403, Code: "UnauthorizedOperation"}, spotdv1.Reason_REASON_PERMISSION},
		"failing": {ec2sim.Fault{Action: "DescribeVolumes", Status: 500}, spotdv1.Reason_REASON_UNREACHABLE},
	} {
		for ending, end := range map[string]func(*scenario.Scenario){
			"until EC2 answers":              func(s *scenario.Scenario) { s.Sim.ClearFaults() },
			"until it answers a new process": func(s *scenario.Scenario) { s.Restart(); s.Sim.ClearFaults() },
			"until there are no volumes":     func(s *scenario.Scenario) { s.Scale(0) },
		} {
			scenario.Run(t, name+" "+ending, scenario.Options{PollInterval: poll}, func(s *scenario.Scenario) {
				s.Reach(taggedOne)
				s.Sim.AddFault(tc.fault)
				s.Pass(45 * poll)
				expect.Equal(s.T, "it blocks", s.WantCondition(tc.want, "tags of volumes", "DescribeVolumes").Blocking, false)
				expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Ready)
				end(s)
				s.Pass(3 * poll)
				expect.Equal(s.T, "conditions", len(s.Status().Conditions), 0)
			})
		}
	}
}
