package view

import (
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

func TestPlansShowTheTarget(t *testing.T) {
	wantLines(t, at.Plans(parse(t, &spotdv1.PlanResponse{}, `
		plans{name:"ci" action:ACTION_NONE kind:KIND_EC2_FLEET target{capacity:7 source:TARGET_SOURCE_METRIC reason:"jobs\x1b[2J was 6.5"
			readings{metric:"jobs\x1b[2J" value:6.5 need:7} readings{metric:"idle" value:0} readings{metric:"bytes" value:12345678 need:2}
			readings{metric:"cpu{a=\"%d\"}" failure:"fails: bad\nline"}}}
		plans{name:"web" action:ACTION_UPDATE kind:KIND_EC2_FLEET impact{removed_instances:3 protected_instances:2}}`).GetPlans()), `
= ci (ec2-fleet)
  target 7 (metric): jobs\x1b[2J was 6.5
    jobs\x1b[2J is 6.5, which needs 7
    idle is 0, which needs 0
    bytes is 12345678, which needs 2
    cpu{a="%d"} fails: bad\nline
~ web (ec2-fleet)
  ends 3 instances
  waits for 2 protected instances

1 to change, 1 unchanged.`)
}

func TestWhyTellsOfTheTargetEvenWhenReady(t *testing.T) {
	wantLines(t, at.Why(parse(t, &spotdv1.SpotRequest{}, `status{phase:Ready target_capacity:8 ready_capacity:8 target_source:TARGET_SOURCE_METRIC target_reason:"it does not fall"
		conditions{reason:REASON_NO_SAMPLE message:"the metric jobs fails" detail:"503\r" fix:"check Prometheus"}
		conditions{reason:REASON_PROTECTED message:"spotd waits for i-1"}}`)), `
8 of 8 ready. spotd waits for protected instances. A metric has no sample.
target  8 (metric): it does not fall
note    the metric jobs fails
source  503\r
fix     check Prometheus
note    spotd waits for i-1`)
}

func TestRequestsSayWhatSetsATarget(t *testing.T) {
	wantLines(t, at.Requests(parse(t, &spotdv1.ListSpotRequestsResponse{}, `
		spot_requests{name:"ci" spec{kind:KIND_EC2_FLEET} status{phase:Ready target_source:TARGET_SOURCE_SCHEDULE target_reason:"a window\x07"}}
		spot_requests{name:"db" spec{kind:KIND_EC2_FLEET} status{phase:Ready}}`).GetSpotRequests()), `
NAME  KIND       REGION  PHASE  READY  COST/H  AGE  TARGET-FROM  NOTE
ci    ec2-fleet  -       Ready  0/0    $0.00   -    schedule     a window\a
db    ec2-fleet  -       Ready  0/0    $0.00   -    capacity`)
}

func TestInstancesShowProtectionAndRetirement(t *testing.T) {
	wantLines(t, at.Instances(parse(t, &spotdv1.ListInstancesResponse{}, `
		instances{id:"i-1" protection_end_time{seconds:1005400} retire_requested:true}
		instances{id:"i-2" protection_end_time{seconds:999999}}
		instances{id:"i-3" retire_requested:true drain_cause:DRAIN_CAUSE_RETIRED retire_reason:RETIRE_REASON_REQUESTED}
		instances{id:"i-4" drain_cause:DRAIN_CAUSE_RETIRED retire_reason:RETIRE_REASON_AGE}`).GetInstances(), Columns{Narrow: true}), `
ID   STATE  TYPE  ZONE  REV  AGE  NOTE
i-1  -      -     -     0    -    protected for 90m more, to be retired
i-2  -      -     -     0    -
i-3  -      -     -     0    -    leaving: retired (requested)
i-4  -      -     -     0    -    leaving: retired (age)`)
}
