package spec_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
)

func TestEncodedSize(t *testing.T) {
	for text, want := range map[string]spec.Size{
		`region: 'abc'`:              spec.FieldSize + 3,
		`zones: ['a,b', 'c']`:        spec.FieldSize + 3*spec.ItemSize + 4,
		`pools {} pools {launch {}}`: 3 * spec.FieldSize,
		`launch {user_data: ',,,'}`:  2*spec.FieldSize + 3,
	} {
		s := parse(t, text)
		encoded, err := proto.Marshal(s)
		if got := spec.EncodedSize(s.ProtoReflect().Descriptor(), encoded); err != nil || got != want {
			t.Errorf("%s: got %d (%v), want %d", text, got, err, want)
		}
	}
}

func TestHowManyRequestsFitInACall(t *testing.T) {
	script := `launch {@image user_data: '` + strings.Repeat("x", spec.MaxUserData) + `'} `
	for name, tc := range map[string]struct {
		spec        string
		least, most spec.Size
	}{
		"all the user data":          {script, 2000, 2500},
		"all the pools":              {repeat(100, `instance_types: 'm%d.large'`) + repeat(3, `subnets: '@subnet-%d'`), 2000, 4000},
		"entries that share it":      {script + repeat(300, `pools {priority: %d}`), 500, 700},
		"entries that each store it": {script + repeat(300, `pools {launch {key_name: 'k%d'}}`), 10, 20},
	} {
		size := spec.ExpandedSize(&spotdv1.SpotRequest{Name: "web", Spec: specWith(t, tc.spec)})
		if n := spec.MaxCallSize / size; n < tc.least || n > tc.most {
			t.Errorf("%s: %d fit, want %d to %d", name, n, tc.least, tc.most)
		}
	}
}
