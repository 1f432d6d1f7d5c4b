package spec_test

import (
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
)

func TestValidateOffline(t *testing.T) {
	const (
		sound  = "instance_types: 'm5.large' launch {@image} "
		adopts = "name: 'web' adopt: 'fleet-766204d8-89d9-e308-b166-811123a01b19' "
		stops  = "interruption_behavior: INTERRUPTION_BEHAVIOR_STOP "
	)
	for _, tc := range []struct{ name, request, faults, tolerable string }{
		{"the daemon has a region and a capacity", "name: 'web' spec {" + sound + "}", "", ""},
		{"no name and no spec", "", "name required\nspec required", ""},
		{"a value out of range", "name: 'web' spec {" + sound + "capacity: -1}", "spec.capacity 0 or more", ""},
		{"a time that a stored request may have", "name: 'web' spec {" + sound + "valid_until {seconds: 1}}", "", "spec.valid_until passed"},
		{"a kind that a stored request may leave out", "name: 'web' spec {" + sound + stops + "}", "", "spec.kind required"},
		{"a risk to disks that it may have", "name: 'web' spec {" + sound + stops + "kind: KIND_EC2_FLEET valid_until {seconds: 9999999999} terminate_on_expiry: true}", "", "spec.valid_until disks\nspec.terminate_on_expiry disks"},
		{"a conflict", "name: 'web' spec {" + sound + stops + "kind: KIND_SPOT_INSTANCE launch_group: 'g'}", "spec.launch_group cannot", ""},
		{"what EC2 may run already", adopts + "spec {" + sound + "fleet {pools_to_use: 2}}", "", "spec.fleet.pools_to_use lowest-price"},
		{"what it cannot", adopts + "spec {" + sound + "region: 'mars' capacity: -1 scaling {}}", "spec.region region\nspec.capacity 0 or more\nspec.scaling.max required", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			faults, tolerable := spec.ValidateOffline(parseInto(t, &spotdv1.SpotRequest{}, tc.request), now)
			wantFaults(t, faults, tc.faults)
			wantFaults(t, tolerable, tc.tolerable)
		})
	}
}
