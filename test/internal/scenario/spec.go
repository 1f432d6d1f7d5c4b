package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/manifest"
)

// A Kind is a spec's kind, as a file spells it.
type Kind string

// The kinds.
const (
	EC2Fleet     Kind = "ec2-fleet"
	SpotFleet    Kind = "spot-fleet"
	SpotInstance Kind = "spot-instance"
)

// Sets of kinds.
var (
	Fleets   = []Kind{EC2Fleet, SpotFleet}
	AllKinds = []Kind{EC2Fleet, SpotFleet, SpotInstance}
)

// Lines returns the lines that make a spec one of this kind, with any further fields of its fleet section.
func (k Kind) Lines(fleet ...string) string {
	if k == SpotFleet {
		fleet = append(slices.Clip(fleet), "iam_fleet_role: "+simtest.FleetRole)
	}
	if len(fleet) == 0 {
		return "kind: " + string(k)
	}
	return "kind: " + string(k) + "\nfleet: {" + strings.Join(fleet, ", ") + "}"
}

// Image returns the launch line for an image, with any further fields.
func Image(id string, more ...string) string {
	return "launch: {" + strings.Join(append([]string{"image: " + id}, more...), ", ") + "}"
}

// ValidFor returns the line that makes a request expire some time from now.
func ValidFor(d time.Duration) string {
	return "valid_until: " + time.Now().Add(d).UTC().Format(time.RFC3339)
}

// File returns a spec file with one top-level field on each line. It starts as
// m5.large in one subnet. Of a field that several lines give, the last counts.
func File(name string, lines ...string) string {
	least := []string{"instance_types: [m5.large]", "subnets: [" + simtest.SubnetA + "]", Image(simtest.Image)}
	lines = strings.Split(strings.Join(append(least, lines...), "\n"), "\n")
	text := "name: " + name + "\nspec:\n"
	for i, line := range lines {
		key, _, _ := strings.Cut(line, ":")
		if !slices.ContainsFunc(lines[i+1:], func(later string) bool { return strings.HasPrefix(later, key+":") }) {
			text += "  " + line + "\n"
		}
	}
	return text
}

// Parse reads a spec file.
func Parse(t *testing.T, file string) []*spotdv1.SpotRequest {
	t.Helper()
	set, err := manifest.Read([]string{manifest.Stdin}, strings.NewReader(file))
	if err != nil {
		t.Fatalf("%v in\n%s", err, file)
	}
	return set.Requests
}

// Request returns the request that the scenario's defaults and some lines declare.
func (s *Scenario) Request(lines ...string) *spotdv1.SpotRequest {
	s.T.Helper()
	return Parse(s.T, File(s.Name, slices.Concat(s.opts.Defaults, lines)...))[0]
}

// Edited returns a changed copy of a request.
func Edited(request *spotdv1.SpotRequest, edit func(*spotdv1.Spec)) *spotdv1.SpotRequest {
	request = proto.CloneOf(request)
	edit(request.Spec)
	return request
}
