package view

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
)

var at = View{Now: time.Unix(1_000_000, 0).UTC()}

func parse[M proto.Message](t *testing.T, m M, text string) M {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func wantLines(t *testing.T, got []screen.Text, want string) {
	t.Helper()
	var b strings.Builder
	for _, line := range got {
		b.WriteString("\n" + string(line))
	}
	if diff := cmp.Diff(want, b.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPlans(t *testing.T) {
	wantLines(t, at.Plans(parse(t, &spotdv1.PlanResponse{}, `
		plans{name:"ci" action:ACTION_UPDATE kind:KIND_EC2_FLEET
			changes{path:"launch.image" old_value:"ami-a" new_value:"ami-b"} changes{path:"launch.root_volume.size_gib" old_value:"30"}
			impact{kept_groups:"fleet-1" replaced_instances:24 batch_instances:6 lowest_ready_capacity:24 hourly_cost_before:1.68 hourly_cost_after{likely:1.681 low:1 high:2}}}
		plans{name:"web" action:ACTION_UPDATE kind:KIND_EC2_FLEET changes{path:"tags.a" new_value:""}
			impact{new_group:true retired_groups:"sfr-1" removed_instances:1 discards_disks:true hourly_cost_before:1 hourly_cost_after{likely:0}}}
		plans{name:"dev" action:ACTION_CREATE kind:KIND_SPOT_INSTANCE changes{path:"capacity" new_value:"1"} impact{added_capacity:1 hourly_cost_after{likely:0.0125 high:0.02}}}
		plans{name:"db" action:ACTION_NONE kind:KIND_SPOT_FLEET impact{kept_groups:"sfr-2"} drift{message:"a tag is gone"}}
		plans{name:"quiet" action:ACTION_NONE}`).GetPlans()), `
~ ci (ec2-fleet fleet-1, same fleet)
    launch.image                 ami-a -> ami-b
    launch.root_volume.size_gib  30 -> (unset)
  replaces 24 instances, 6 at a time, never fewer than 24 ready; about $1.68/h, unchanged
~ web (ec2-fleet, new fleet in place of sfr-1)
    tags.a  (unset) -> ""
  ends 1 instance; about $0.00/h, from $1.00/h
  ends instances whose disks were meant to last; apply needs --discard-disks
+ dev (spot-instance, new)
    capacity  1
  raises capacity by 1; about $0.0125/h
= db (spot-fleet sfr-2, same fleet)
  drift: a tag is gone

1 to create, 2 to change, 2 unchanged.`)
}

func TestPlansSayWhatBecomesOfDisks(t *testing.T) {
	plans := parse(t, &spotdv1.PlanResponse{}, `
		plans{name:"ann" action:ACTION_UPDATE kind:KIND_SPOT_INSTANCE
			impact{removed_instances:2 discards_disks:true discarded_instances:["i-1","i-2"] kept_volumes:2 uncertain:true}}
		plans{name:"bob" action:ACTION_NONE kind:KIND_SPOT_INSTANCE impact{discards_disks:true discarded_instances:"i-3"}}
		plans{name:"ci" action:ACTION_NONE kind:KIND_EC2_FLEET impact{removed_instances:35} warnings{message:"the price cap is too low" fix:"raise it"}}`).GetPlans()
	wantLines(t, at.Plans(plans), `
~ ann (spot-instance)
  ends 2 instances
  the count is uncertain: more may end, depending on what EC2 launches
  leaves 2 volumes behind, charged for until deleted; see spotcli strays
  ends i-1, i-2, whose disks were meant to last; apply needs --discard-disks=ann,bob
= bob (spot-instance)
  ends i-3, whose disks were meant to last; apply needs --discard-disks=ann,bob
= ci (ec2-fleet)
  warning: the price cap is too low; raise it

1 to change, 2 unchanged.`)
	wantLines(t, at.Plans(plans[1:2]), `
= bob (spot-instance)
  ends i-3, whose disks were meant to last; apply needs --discard-disks
No changes to 1 request.`)
	wantLines(t, at.Applied(&spotdv1.ApplyResult{Plan: plans[2]}, false), `
= ci unchanged (generation 0)
  warning: the price cap is too low; raise it`)
}

const draining = `draining_capacity:20 conditions{reason:REASON_DRAINING waiting_helps:true message:"20 draining, until 10:41 UTC"} `

func TestWhyHeadline(t *testing.T) {
	for status, want := range map[string]screen.Text{
		`phase:Finished`: "It has run its course.",
		`phase:Finished conditions{reason:REASON_INTERRUPTED blocking:true}`:     "EC2 reclaimed instances, which a one-time request does not replace.",
		`phase:Holding conditions{reason:REASON_INTERRUPTED blocking:true}`:      "EC2 reclaimed instances, which a one-time request does not replace.",
		`phase:Finished conditions{reason:REASON_OUTCOME_UNKNOWN blocking:true}`: "Its instances ended unseen, so the outcome is unknown.",
		`phase:Ready conditions{reason:REASON_DISKS_AT_RISK}`:                    "Disks that were meant to last are at risk.",
		`phase:Progressing conditions{reason:REASON_DRIFT}`:                      "Something was changed outside spotd.",
		`phase:Progressing conditions{reason:REASON_MODIFYING}`:                  "EC2 is still changing the fleet.",
		`phase:Progressing running_capacity:2`:                                   "Nothing is in the way; 2 running, not all ready yet.",
		`phase:Progressing running_capacity:20 ` + draining:                      "20 draining, until 10:41 UTC.",
		`phase:Progressing running_capacity:22 ` + draining:                      "2 running, not all ready yet. 20 draining, until 10:41 UTC.",
		`phase:Deleting running_capacity:20 ` + draining:                         "It is being deleted. 20 draining, until 10:41 UTC.",
	} {
		if got := at.Why(parse(t, &spotdv1.SpotRequest{}, `status{`+status+`}`))[0]; got != "0 of 0 ready. "+want {
			t.Errorf("%s: got %q", status, got)
		}
	}
}

func TestDrainingIsNotCalledUnready(t *testing.T) {
	r := parse(t, &spotdv1.SpotRequest{}, `status{phase:Progressing ready_capacity:0.1 target_capacity:1 running_capacity:20.1 conditions{message:"a tag is gone"} `+draining+`}`)
	deleting := parse(t, &spotdv1.SpotRequest{}, `delete_time{} status{phase:Deleting running_capacity:20 `+draining+`}`)
	wantLines(t, []screen.Text{at.Progress(r), at.Progress(deleting), Note(r), at.Describe(r)[1]}, `
Progressing, 0.1 of 1 ready, 20 draining, until 10:41 UTC
Deleting, 20 draining, until 10:41 UTC
a tag is gone; 20 draining, until 10:41 UTC
Capacity    0.1 of 1 ready, 20.1 running, 20 draining`)
}

func TestRolloutMovesOnlyBetweenRevisions(t *testing.T) {
	for from, want := range map[string]screen.Text{"0": "rolling out", "1": "moving from revision 1 to", "2": "replacing instances within"} {
		r := parse(t, &spotdv1.SpotRequest{}, `name:"ci" status{revision:2 rollout{outdated_capacity:3 from_revision:`+from+`}}`)
		if got := at.Rollout(r)[0]; got != "ci is "+want+" revision 2: 0 new ready, 3 old left (Progressing, 0 of 0 ready)." {
			t.Errorf("got %q", got)
		}
	}
}

func TestWhy(t *testing.T) {
	for status, want := range map[string]string{
		`phase:Ready ready_capacity:8`: `
8 of 8 ready for 41m. Nothing is wrong.`,
		`phase:Holding ready_capacity:2 conditions{blocking:true message:"the quota is used up" code:"Max" detail:"Too many" fix:"raise it" since{seconds:999988}}`: `
2 of 8 ready for 41m. Waiting will not fix this.
cause  the quota is used up (Max, 12s ago)
EC2    Too many
fix    raise it`,
		`phase:Holding conditions{reason:REASON_UNREACHABLE blocking:true waiting_helps:true message:"EC2 does not answer" since{seconds:999400}}`: `
0 of 8 ready for 41m. Waiting may fix this.
stale  EC2 was last read 10m ago, so these figures may be out of date
cause  EC2 does not answer (10m ago)`,
		`phase:Holding observe_time{seconds:999970} conditions{reason:REASON_UNREACHABLE blocking:true waiting_helps:true message:"a call fails" since{seconds:999400}}`: `
0 of 8 ready for 41m. Waiting may fix this.
stale  EC2 was last read 30s ago, so these figures may be out of date
cause  a call fails (10m ago)`,
		`phase:Holding observe_time{seconds:999400} conditions{reason:REASON_PRICE_CAP blocking:true message:"the price cap is reached"}`: `
0 of 8 ready for 41m. Waiting will not fix this.
cause  the price cap is reached`,
	} {
		wantLines(t, at.Why(parse(t, &spotdv1.SpotRequest{}, `status{target_capacity:8 phase_time{seconds:997540} `+status+`}`)), want)
	}
}

func TestInstances(t *testing.T) {
	wantLines(t, at.Instances(parse(t, &spotdv1.ListInstancesResponse{}, `
		instances{request:"ci" id:"i-1" state:"running" ready:true type:"m5.large" zone:"a" private_ip:"10.0.0.1" revision:2 launch_time{seconds:990000}}
		instances{request:"ci" id:"i-2" state:"running" on_demand:true drain_cause:DRAIN_CAUSE_RETIRED retire_reason:RETIRE_REASON_SCALE_IN awaiting:HOOK_DRAIN}
		instances{request:"ci" id:"i-3" state:"running" drain_cause:DRAIN_CAUSE_INTERRUPTION drain_result:DRAIN_RESULT_TIMED_OUT}`).GetInstances(), Columns{Request: true}), `
REQUEST  ID   STATE    TYPE      ZONE  PRIVATE-IP  REV  AGE  NOTE
ci       i-1  running  m5.large  a     10.0.0.1    2    2h
ci       i-2  running  -         -     -           0    -    leaving: retired (scale-in), awaits the drain hook, on-demand
ci       i-3  running  -         -     -           0    -    leaving: interruption, drain timed-out`)
}

func TestPricesShowEvenABriefSpike(t *testing.T) {
	wantLines(t, at.Prices(parse(t, &spotdv1.ListPricesResponse{}, `
		histories{instance_type:"m5.large" zone:"a" prices{time{} hourly:0.03} prices{time{seconds:700000} hourly:0.1} prices{time{seconds:700060} hourly:0.04}}
		histories{instance_type:"m5.large" zone:"b" prices{time{seconds:990000} hourly:0.05}}`).GetHistories()), `
TYPE      ZONE  NOW/H    LOW      HIGH     LAST 7 DAYS
m5.large  a     $0.0400  $0.0300  $0.1000  ▁▁▁▁▁▁▁▁▁▁▁▁▁▁█▂▂▂▂▂▂▂▂▂▂▂▂▂
m5.large  b     $0.0500  $0.0500  $0.0500                             ▁`)
}

func TestProgressBlamesANewChangeOnlyForWhatItCannotCure(t *testing.T) {
	for reason, want := range map[string]screen.Text{"REASON_ROLLED_BACK": "accepted", "REASON_UNREACHABLE": "accepted; trouble"} {
		r := parse(t, &spotdv1.SpotRequest{}, `generation:2 status{observed_generation:1 conditions{blocking:true message:"trouble" reason:`+reason+`}}`)
		if got := at.Progress(r); got != want {
			t.Errorf("%s: got %q", reason, got)
		}
	}
}
