package capacity

import (
	"testing"

	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const (
	oldImage, newImage = simtest.Image, simtest.OtherImage
	targetGroup        = simtest.TargetGroup
)

// simulate runs a scenario on the realistic simulator, with requests that have four pools.
func simulate(t *testing.T, name string, test func(*scenario.Scenario)) {
	opts := scenario.Realistic
	opts.Defaults = []string{"instance_types: [m5.large, c5.large]", "subnets: [" + simtest.SubnetA + ", " + simtest.SubnetB + "]"}
	scenario.Run(t, name, opts, test)
}

// forEachKind gives a test the lines that make a spec one of each kind.
func forEachKind(t *testing.T, test func(s *scenario.Scenario, kind string)) {
	for _, kind := range scenario.AllKinds {
		simulate(t, string(kind), func(s *scenario.Scenario) { test(s, kind.Lines()) })
	}
}
