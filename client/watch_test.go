package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// session is one stream: the cursor that it must start from, its responses in
// protobuf's text format, and the code that it ends with. OK keeps it open.
type session struct {
	cursor    string
	responses []string
	end       codes.Code
}

func scripted(t *testing.T, sessions ...session) *Client {
	t.Helper()
	var next atomic.Int32
	return dial(t, fake{watch: func(r *spotdv1.WatchRequest, stream watchStream) error {
		s := sessions[next.Add(1)-1]
		if r.GetCursor() != s.cursor {
			return status.Errorf(codes.Internal, "resumed from %q, want %q", r.GetCursor(), s.cursor)
		}
		for _, text := range s.responses {
			response := &spotdv1.WatchResponse{}
			if err := prototext.Unmarshal([]byte(text), response); err != nil {
				return err
			}
			if err := stream.Send(response); err != nil {
				return err
			}
		}
		if s.end == codes.OK {
			<-stream.Context().Done()
		}
		return status.Error(s.end, "over")
	}}.serve(t))
}

func transcript(updates iter.Seq2[Update, error]) string {
	var words []string
	for u, err := range updates {
		switch {
		case err != nil:
			words = append(words, status.Code(err).String())
		case u.Outage != nil:
			words = append(words, "outage")
		case u.Snapshot != nil:
			words = append(words, fmt.Sprintf("snapshot-of-%d", len(u.Snapshot.Requests)))
		}
		for _, e := range u.Events {
			words = append(words, e.GetMessage())
		}
	}
	return strings.Join(words, " ")
}

func TestWatchResumesWithNoGapOrRepeat(t *testing.T) {
	sessions := []session{
		{"", []string{`snapshot{}`}, codes.Unavailable},
		{"", []string{`snapshot{}`, `snapshot{}`, `synced:true cursor:"0"`, `events{message:"one"} cursor:"1"`, `cursor:"5"`}, codes.Unavailable},
		{"5", nil, codes.Unavailable},
		{"5", []string{`synced:true cursor:"5"`, `events{message:"two"} cursor:"6"`}, codes.Unavailable},
		{"6", nil, codes.OutOfRange},
		{"", []string{`synced:true cursor:"9"`}, codes.PermissionDenied},
	}
	const shared = "outage snapshot-of-2 one outage two outage "
	if got := transcript(scripted(t, sessions...).Watch(t.Context(), nil)); got != shared+"OutOfRange" {
		t.Errorf("Watch: %s", got)
	}
	if got := transcript(scripted(t, sessions...).Follow(t.Context(), nil)); got != shared+"snapshot-of-0 PermissionDenied" {
		t.Errorf("Follow: %s", got)
	}
}

func TestWaitJudgesTheCallersOwnGeneration(t *testing.T) {
	const (
		waits    = "still waiting"
		quota    = `conditions{reason:REASON_DRIFT} conditions{blocking:true message:"no quota" code:"Max" detail:"Exceeded" fix:"raise it"}`
		deleting = `generation:2 delete_time{} `

		oneTime     = `spec{lifetime:LIFETIME_ONE_TIME} `
		interrupted = `conditions{reason:REASON_INTERRUPTED blocking:true message:"EC2 took 1"}`
	)
	for _, tc := range []struct {
		name, request string
		deletion      bool
		want          string
	}{
		{"ready", `status{phase:Ready observed_generation:2}`, false, ""},
		{"ready for an earlier change", `status{phase:Ready observed_generation:1}`, false, waits},
		{"ready for a later change", `generation:3 status{phase:Ready observed_generation:3}`, false, "superseded"},
		{"stuck", `status{phase:Holding observed_generation:2 ` + quota + `}`, false, "a is holding, and waiting will not help: no quota (Max): Exceeded; raise it"},
		{"stuck before the change", `status{phase:Holding observed_generation:1 ` + quota + `}`, false, waits},
		{"short for now", `status{phase:Holding observed_generation:2 conditions{blocking:true waiting_helps:true}}`, false, waits},
		{"rolling back", `status{phase:RolledBack observed_generation:2 rollout{}}`, false, waits},
		{"rolled back", `status{phase:RolledBack observed_generation:2 conditions{reason:REASON_ROLLED_BACK message:"dead"}}`, false, "a was rolled back: dead"},
		{"paused", `generation:2 paused:true`, false, "a is paused"},
		{"just resumed", `generation:2 status{phase:Paused observed_generation:1}`, false, waits},
		{"one-time and done", `spec{lifetime:LIFETIME_ONE_TIME} status{phase:Finished observed_generation:2}`, false, ""},
		{"one-time and expired", `spec{lifetime:LIFETIME_ONE_TIME} status{phase:Finished observed_generation:2 conditions{reason:REASON_EXPIRED}}`, false, "a has expired"},
		{"one-time and reclaimed", oneTime + `status{phase:Finished observed_generation:2 ` + interrupted + `}`, false, "a was interrupted: EC2 took 1"},
		{"one-time and partly reclaimed", oneTime + `status{phase:Holding observed_generation:2 conditions{blocking:true waiting_helps:true} ` + interrupted + `}`, false, "a was interrupted: EC2 took 1"},
		{"reclaimed before the change", oneTime + `status{phase:Holding observed_generation:1 ` + interrupted + `}`, false, waits},
		{"one-time and forgotten", oneTime + `status{phase:Finished observed_generation:2 conditions{reason:REASON_OUTCOME_UNKNOWN blocking:true}}`, false, "a has finished, but its outcome is unknown"},
		{"reclaimed and being deleted", deleting + `status{phase:Deleting observed_generation:2 conditions{reason:REASON_INTERRUPTED}}`, true, waits},
		{"being deleted", deleting, false, "a is being deleted"},
		{"its name reused", `uid:"other" status{phase:Ready observed_generation:9}`, false, "a was deleted"},
		{"deletion under way", deleting + `status{phase:Deleting observed_generation:2}`, true, waits},
		{"deletion stuck", deleting + `status{phase:Deleting observed_generation:2 ` + quota + `}`, true, "a cannot be deleted: no quota (Max): Exceeded; raise it"},
		{"deletion paused", deleting + `paused:true`, true, "a is paused"},
		{"deleted and its name reused", `uid:"other"`, true, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if !strings.Contains(tc.request, "uid") {
				tc.request += ` uid:"u"`
			}
			c := scripted(t, session{responses: []string{`snapshot{name:"a" ` + tc.request + `} synced:true cursor:"0"`}})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			outcomes, err := c.Wait(ctx, []Goal{{Name: "a", UID: "u", Generation: 2, Deletion: tc.deletion}}, func(Progress) { cancel() })
			var got string
			switch {
			case errors.Is(err, context.Canceled):
				got = waits
			case err != nil:
				got = err.Error()
			case outcomes[0].Superseded():
				got = "superseded"
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestWaitSeesManyGoalsThroughARestart(t *testing.T) {
	c := scripted(t,
		session{"", []string{`snapshot{name:"a"} snapshot{name:"b"} snapshot{name:"c"} synced:true cursor:"0"`}, codes.Unavailable},
		session{"0", []string{
			`events{name:"a" status{phase:Ready observed_generation:1}} events{name:"a" status{phase:Progressing observed_generation:1}}`,
			`events{name:"b" type:EVENT_TYPE_DELETED} events{name:"c" type:EVENT_TYPE_DELETED}`,
		}, codes.OK})
	outcomes, err := c.Wait(t.Context(), []Goal{{Name: "a", Generation: 1}, {Name: "b", Deletion: true}, {Name: "c"}}, nil)
	if err == nil || err.Error() != "c was deleted" || outcomes[0].Request.GetStatus().GetPhase() != spotdv1.Status_Ready || !outcomes[1].Done {
		t.Errorf("got %v, %v", outcomes, err)
	}
}

func TestWaitReportsWhichOutcomesChanged(t *testing.T) {
	c := scripted(t, session{responses: []string{
		`snapshot{name:"a"} snapshot{name:"b"} snapshot{name:"c"} synced:true cursor:"0"`,
		`events{name:"c" status{}} events{name:"a" status{}} events{name:"c" status{phase:Ready}}`,
		`events{name:"c" status{}} events{name:"b" type:EVENT_TYPE_DELETED relabel{}}`,
		`events{name:"a" type:EVENT_TYPE_DELETED}`,
	}})
	var reports [][]int
	_, err := c.Wait(t.Context(), []Goal{{Name: "a"}, {Name: "b"}, {Name: "c"}}, func(p Progress) { reports = append(reports, p.Changed) })
	if got, want := fmt.Sprint(reports), "[[0 1 2] [0 2] [1] [0]]"; got != want {
		t.Errorf("got %s, want %s; the wait returned %v", got, want, err)
	}
}

func TestWaitDoesNotTakeARelabelForADeletion(t *testing.T) {
	c := scripted(t, session{responses: []string{`snapshot{name:"a"} synced:true cursor:"0"`, `events{name:"a" type:EVENT_TYPE_DELETED relabel{}}`}})
	if _, err := c.Wait(t.Context(), []Goal{{Name: "a", Deletion: true}}, nil); err == nil || err.Error() != "a has left your scope" {
		t.Errorf("got %v", err)
	}
}
