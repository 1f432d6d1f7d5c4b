package capacity

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/service/servicetest"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// TestAnUpgradeChangesNothing opens what a daemon of format 1 stored. Every
// later release must read all of it, and see nothing to do.
func TestAnUpgradeChangesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s := &scenario.Scenario{T: t}
	s.Check(os.WriteFile(path, scenario.Must(os.ReadFile("testdata/format1.db"))(t), 0o600))
	s.Daemon = servicetest.Start(t, servicetest.Options{
		NoEngine: true,
		OpenStore: func() (*state.Store, error) {
			return state.Open(path, state.Options{MaxLogAge: 200 * 365 * 24 * time.Hour})
		},
	})

	records, _ := s.Daemon.Store.Snapshot()
	instances := 0
	for _, record := range records {
		instances += len(reconcile.Instances(record))
		wantAllKnown(s, record.Desired)
		wantAllKnown(s, record.Progress)
		for _, m := range record.Members {
			wantAllKnown(s, m)
		}
		d := reconcile.Decide(s.Daemon.Store.ID(), record, reconcile.News{}, time.Now())
		if status := d.Record.Progress.Status; len(d.Steps) > 0 || status.Phase != spotdv1.Status_Ready || status.Revision != 2 {
			t.Errorf("%s takes the steps %v, and its status is %v", record.Name(), d.Steps, status)
		}
	}
	if finished := s.Events(spotdv1.EventType_EVENT_TYPE_ROLLOUT_FINISHED); len(records) != 3 || instances != 7 || len(finished) != 3 {
		t.Errorf("it has %d requests, %d instances and %d finished rollouts", len(records), instances, len(finished))
	}
	file := scenario.Parse(t, string(scenario.Must(os.ReadFile("testdata/format1.yaml"))(t)))
	for _, result := range s.ApplyAll(file...) {
		if result.Plan.Action != spotdv1.Action_ACTION_NONE {
			t.Errorf("the same file is now a change: %v", result.Plan)
		}
	}
}

func wantAllKnown(s *scenario.Scenario, stored proto.Message) {
	s.T.Helper()
	s.Check(protorange.Range(stored.ProtoReflect(), func(at protopath.Values) error {
		if m, ok := at.Index(-1).Value.Interface().(protoreflect.Message); ok && len(m.GetUnknown()) > 0 {
			s.T.Errorf("%v has fields that are no longer read", at.Path)
		}
		return nil
	}))
}
