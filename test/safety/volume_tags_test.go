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
