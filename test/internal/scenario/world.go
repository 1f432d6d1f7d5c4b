package scenario

import (
	"slices"
	"time"

	"github.com/spotd-project/spotd/internal/ec2sim"
)

// Instances returns those that the simulator has ever had and that match, oldest first.
func (s *Scenario) Instances(matches func(ec2sim.Instance) bool) []ec2sim.Instance {
	return slices.DeleteFunc(s.Launched(), func(i ec2sim.Instance) bool { return !matches(i) })
}

// Launched returns every instance that the simulator has ever had.
func (s *Scenario) Launched() []ec2sim.Instance { return s.Sim.World().Instances }

// Live returns the pending and running instances of some groups, or with none, of all.
func (s *Scenario) Live(groups ...string) []ec2sim.Instance {
	return s.Instances(func(i ec2sim.Instance) bool {
		return i.Live() && (len(groups) == 0 || slices.Contains(groups, i.GroupID))
	})
}

// Terminated returns the instances that a TerminateInstances call ended.
func (s *Scenario) Terminated() []ec2sim.Instance {
	return s.Instances(func(i ec2sim.Instance) bool { return i.EndedBy == ec2sim.EndedByTerminateInstances })
}

// Instance returns the record of one instance.
func (s *Scenario) Instance(id string) ec2sim.Instance {
	return s.Instances(func(i ec2sim.Instance) bool { return i.ID == id })[0]
}

// Fleet returns the record of one fleet.
func (s *Scenario) Fleet(id string) ec2sim.Fleet {
	all := s.Sim.World().Fleets
	return all[slices.IndexFunc(all, func(f ec2sim.Fleet) bool { return f.ID == id })]
}

// IDs returns the ids of some instances.
func IDs(instances []ec2sim.Instance) (ids []string) {
	for _, i := range instances {
		ids = append(ids, i.ID)
	}
	return ids
}

// Reclaim has EC2 take, with no notice, those of some instances that are live Spot Instances.
func (s *Scenario) Reclaim(instances ...ec2sim.Instance) {
	s.T.Helper()
	for _, i := range instances {
		if i.Live() && i.Lifecycle == ec2sim.Spot {
			s.Check(s.Sim.Interrupt(i.ID, 0))
		}
	}
}

// Calls returns the calls of some actions, whatever their answers.
func (s *Scenario) Calls(actions ...string) []ec2sim.Call {
	return slices.DeleteFunc(s.Sim.Calls(), func(c ec2sim.Call) bool { return !slices.Contains(actions, c.Action) })
}

// WatchWrites returns a function that lists the actions, less some, that have asked for a change since.
func (s *Scenario) WatchWrites() func(except ...string) []string {
	from := len(s.Sim.Calls())
	return func(except ...string) (actions []string) {
		for _, c := range s.Sim.Calls()[from:] {
			if c.IsWrite() && !slices.Contains(except, c.Action) {
				actions = append(actions, c.Action)
			}
		}
		return actions
	}
}

// WantRunning stops the test unless exactly count instances are live, all from one image.
func (s *Scenario) WantRunning(count int, image string) {
	s.T.Helper()
	live, right := s.Live(), s.Instances(func(i ec2sim.Instance) bool { return i.Live() && i.Image == image })
	if len(live) != count || len(right) != count {
		s.T.Fatalf("want %d instances, all from %s; have %d, of which %d are", count, image, len(live), len(right))
	}
}

// WantWithin checks the least ready and the most live capacity from a time until now.
func (s *Scenario) WantWithin(from time.Time, floor, ceiling float64) {
	s.T.Helper()
	got := s.Sim.World().CapacityRange(from, time.Now(), nil)
	if got.LowestReady < floor || got.HighestLive > ceiling {
		s.T.Errorf("ready capacity fell to %v and live capacity rose to %v; want no less than %v and no more than %v",
			got.LowestReady, got.HighestLive, floor, ceiling)
	}
}
