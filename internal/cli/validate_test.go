package cli

import (
	"strings"
	"testing"
)

func TestWhatGetPrintsOfAnAdoptedRequestIsValid(t *testing.T) {
	const adopted = `name:"ci" adopt:"fleet-766204d8-89d9-e308-b166-811123a01b19" spec{instance_types:"m5.large" launch{image:"ami-00000000000000001"} `
	for fault, tolerated := range map[string]bool{"": false, `interruption_behavior:INTERRUPTION_BEHAVIOR_STOP kind:KIND_EC2_FLEET fleet{pools_to_use:2}`: true} {
		daemon := serve(t, replies{"GetSpotRequest": adopted + fault + `}`}, nil)
		file := daemon.run(t, []string{"get", "ci", "-o", "yaml"}, "").stdout
		got := daemon.run(t, []string{"validate", "-f", "-"}, file)
		if got.code != 0 || strings.Contains(file, "adopt:") != tolerated || strings.Contains(got.stderr, "warning: ci: spec.fleet.pools_to_use") != tolerated {
			t.Errorf("%+v for\n%s", got, file)
		}
	}
}
