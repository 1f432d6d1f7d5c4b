package top

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
)

// crowded has 1,000 requests. The first has 100 instances, and the 501st is stuck.
func crowded() *model {
	snapshot := &client.Snapshot{}
	for i := range 1000 {
		snapshot.Requests = append(snapshot.Requests, &spotdv1.SpotRequest{
			Name: fmt.Sprintf("req-%03d", i), Spec: &spotdv1.Spec{Region: new("us-east-1")},
			Status: &spotdv1.Status{Phase: spotdv1.Status_Ready, TargetCapacity: 4, ReadyCapacity: 2, RunningCapacity: 2, HourlyCost: &spotdv1.Charge{KnownDollars: 0.5}, Zones: map[string]int32{"us-east-1a": 2}},
		})
	}
	for i := range 100 {
		snapshot.Instances = append(snapshot.Instances, &spotdv1.Instance{Request: "req-000", Id: fmt.Sprintf("i-%02d", i), Ready: i != 77})
	}
	snapshot.Requests[500].Status = &spotdv1.Status{Phase: spotdv1.Status_Holding, Conditions: []*spotdv1.Condition{{Message: "no quota\x1b[2J"}}}
	m := newModel(&spotdv1.ServerInfo{}, screen.Palette{})
	m.Update(batch{{Snapshot: snapshot}})
	return m
}

func typed(text string) []tea.Msg {
	var keys []tea.Msg
	for _, r := range text {
		keys = append(keys, tea.KeyPressMsg{Code: r, Text: string(r)})
	}
	return keys
}

func TestScreens(t *testing.T) {
	event := func(e *spotdv1.Event) tea.Msg { return batch{{Events: []*spotdv1.Event{e}}} }
	outage := batch{{Outage: errors.New("gone")}}
	for _, tc := range []struct {
		name  string
		input []tea.Msg
		want  string
	}{
		{"totals", nil, "1000 requests, 100 instances, $499.50/h, 1 in trouble"},
		{"a row", nil, "> req-000  ████░░░░ 2/4      Ready        $0.50    -        a:2"},
		{"what is not ready comes first", nil, "AGE\ni-77"},
		{"the list scrolls", typed("Gk"), "> req-998"},
		{"trouble first", typed("s"), `no quota\x1b[2J`},
		{"a filter", typed("/q-12"), "> req-120"},
		{"a filter that matches nothing", typed("/zz"), "No request's name contains zz"},
		{"instances scroll", append([]tea.Msg{tea.KeyPressMsg{Code: tea.KeyTab}}, typed("G")...), "to 100 of 100 instances"},
		{"an event", []tea.Msg{event(&spotdv1.Event{Name: "req-000", Message: "i-01 was reclaimed"})}, "i-01 was reclaimed"},
		{"a rollout", []tea.Msg{event(&spotdv1.Event{Name: "req-001", Subject: &spotdv1.Event_Status{
			Status: &spotdv1.Status{TargetCapacity: 4, Rollout: &spotdv1.RolloutStatus{UpdatedCapacity: 1, OutdatedCapacity: 4}},
		}})}, "25%"},
		{"a drain", []tea.Msg{tea.WindowSizeMsg{Width: 100, Height: 24}, event(&spotdv1.Event{Name: "req-001", Subject: &spotdv1.Event_Status{Status: &spotdv1.Status{
			Conditions: []*spotdv1.Condition{{Reason: spotdv1.Reason_REASON_DRAINING, Message: "20 draining, until 10:41"}},
		}}})}, "20 draining, until 10:41"},
		{"the target's reason", []tea.Msg{event(&spotdv1.Event{Name: "req-000", Subject: &spotdv1.Event_Status{Status: &spotdv1.Status{
			TargetCapacity: 7, TargetSource: spotdv1.TargetSource_TARGET_SOURCE_METRIC, TargetReason: "jobs\x1b[2J was 7",
		}}})}, `target 7 (metric): jobs\x1b[2J was 7`},
		{"what is stopped, and its volume", []tea.Msg{event(&spotdv1.Event{Name: "req-000", Subject: &spotdv1.Event_Status{Status: &spotdv1.Status{
			Phase: spotdv1.Status_Stopped, StoppedCapacity: 1, Volumes: []*spotdv1.PersistentVolume{{Id: "vol-1", Instance: "i-1"}},
		}}})}, "volumes vol-1 on i-1"},
		{"a job's counts", []tea.Msg{event(&spotdv1.Event{Name: "req-000", Subject: &spotdv1.Event_Request{Request: &spotdv1.SpotRequest{
			Name: "req-000", Spec: &spotdv1.Spec{Lifetime: spotdv1.Lifetime_LIFETIME_JOB, Capacity: new(int32(8))}, Status: &spotdv1.Status{Job: &spotdv1.JobStatus{Completed: 3}},
		}}})}, "job 3 of 8 completed, 5 left"},
		{"the selection outlives other rows", append(typed("jj"), event(&spotdv1.Event{Name: "req-000", Type: spotdv1.EventType_EVENT_TYPE_DELETED})), "> req-002"},
		{"a long name keeps its end", []tea.Msg{event(&spotdv1.Event{Name: "a-team-runners-for-builds-42", Subject: &spotdv1.Event_Request{
			Request: &spotdv1.SpotRequest{Name: "a-team-runners-for-builds-42"},
		}}), typed("g")[0]}, "> a-team-…uilds-42"},
		{"an outage", []tea.Msg{outage}, "Out of date; reconnecting: gone"},
		{"a new daemon", []tea.Msg{outage, batch{{Snapshot: &client.Snapshot{}}}}, "No requests yet"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := crowded()
			for _, msg := range tc.input {
				m.Update(msg)
			}
			if got := m.View().Content; !strings.Contains(got, tc.want) || strings.Contains(got, "\x1b") {
				t.Errorf("want %q in:\n%s", tc.want, got)
			}
		})
	}
}

func TestFillsAnyTerminalExactly(t *testing.T) {
	m := crowded()
	for _, size := range []tea.WindowSizeMsg{{Width: 80, Height: 24}, {Width: 200, Height: 60}, {Width: 20, Height: 5}, {Width: 1, Height: 1}} {
		m.Update(size)
		for range paneCount {
			m.Update(tea.KeyPressMsg{Code: tea.KeyTab})
			lines := strings.Split(m.View().Content, "\n")
			for _, line := range lines {
				if len(lines) != size.Height || screen.Text(line).Width() > size.Width {
					t.Fatalf("%v: %d lines, among them %q", size, len(lines), line)
				}
			}
		}
	}
}
