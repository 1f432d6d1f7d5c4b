package view

import (
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

const dataVolume = `volumes{id:"vol-1" device:"/dev/xvdb" zone:"us-east-1a" size_gib:500 instance:"i-1"} `

func TestStoppedRequestsAndJobs(t *testing.T) {
	requests := parse(t, &spotdv1.ListSpotRequestsResponse{}, `
		spot_requests{name:"dev" spec{kind:KIND_SPOT_INSTANCE}
			status{phase:Stopped stopped_capacity:1 target_source:TARGET_SOURCE_STATE target_reason:"its state is stopped" `+dataVolume+`}}
		spot_requests{name:"gpu" spec{kind:KIND_EC2_FLEET lifetime:LIFETIME_JOB capacity:8}
			status{phase:Ready target_capacity:3 ready_capacity:3 target_source:TARGET_SOURCE_JOB job{completed:3 interrupted:2 overrun:1 unknown:1}}}
		spot_requests{name:"old" spec{kind:KIND_EC2_FLEET lifetime:LIFETIME_JOB capacity:2} status{phase:Finished job{completed:2}}}`).GetSpotRequests()
	wantLines(t, at.Requests(requests), `
NAME  KIND           REGION  PHASE     READY  COST/H  AGE  TARGET-FROM  NOTE
dev   spot-instance  -       Stopped   0/0    $0.00   -    state        1 stopped; its state is stopped
gpu   ec2-fleet      -       Ready     3/3    $0.00   -    job          3 of 8 completed, 2 interrupted, 1 overrun, 1 unknown, 3 left
old   ec2-fleet      -       Finished  0/0    $0.00   -    capacity     2 of 2 completed`)
	wantLines(t, at.Why(requests[0]), `
1 stopped. It is stopped, as was asked.
target   0 (state): its state is stopped
volumes  vol-1 (/dev/xvdb, 500 GiB, us-east-1a) on i-1`)
	wantLines(t, at.Why(requests[2]), `
Finished: 2 of 2 completed. It has run its course.`)
	wantLines(t, at.Why(requests[1]), `
3 of 3 ready. Nothing is wrong.
job  3 of 8 completed, 2 interrupted, 1 overrun, 1 unknown, 3 left`)
	requests[2].Status.Job = &spotdv1.JobStatus{Completed: 1, Overrun: 1}
	wantLines(t, at.Why(requests[2]), `
Finished: 1 of 2 completed, 1 overrun. Not all of its work was done.`)
}

func TestPlansSayWhatStopsStartsAndIsDeleted(t *testing.T) {
	wantLines(t, at.Plans(parse(t, &spotdv1.PlanResponse{}, `
		plans{name:"ann" action:ACTION_UPDATE kind:KIND_SPOT_INSTANCE impact{stopped_instances:2}}
		plans{name:"bob" action:ACTION_UPDATE kind:KIND_SPOT_INSTANCE impact{started_instances:1}}
		plans{name:"db" action:ACTION_UPDATE kind:KIND_SPOT_INSTANCE impact{discards_disks:true discarded_volumes:"vol-1"}}
		plans{name:"kv" action:ACTION_UPDATE kind:KIND_SPOT_INSTANCE
			impact{removed_instances:1 discards_disks:true discarded_instances:"i-1" discarded_volumes:["vol-2","vol-3"]}}`).GetPlans()), `
~ ann (spot-instance)
  stops 2 instances
~ bob (spot-instance)
  starts 1 instance
~ db (spot-instance)
  launches and ends no instance by itself
  deletes the persistent volume vol-1 and its data; apply needs --discard-disks=db,kv
~ kv (spot-instance)
  ends 1 instance
  ends i-1, whose disks were meant to last; deletes the persistent volumes vol-2, vol-3 and their data; apply needs --discard-disks=db,kv

4 to change.`)
}

func TestInstancesShowVolumesStopsAndEnds(t *testing.T) {
	wantLines(t, at.Instances(parse(t, &spotdv1.ListInstancesResponse{}, `
		instances{id:"i-1" state:"terminated" end_time{seconds:999000} end_reason:"EC2 reclaimed it" drain_cause:DRAIN_CAUSE_INTERRUPTION}
		instances{id:"i-2" state:"running" volumes:["vol-1","vol-2"] drain_cause:DRAIN_CAUSE_STOP awaiting:HOOK_DRAIN}`).GetInstances(), Columns{Wide: true}), `
ID   STATE       TYPE  ZONE  PRIVATE-IP  PUBLIC-IP  SUBNET  IMAGE  GROUP  VOLUMES      REV  AGE  ENDED                NOTE
i-1  terminated  -     -     -           -          -       -      -      -            0    -    1970-01-12T13:30:00  EC2 reclaimed it
i-2  running     -     -     -           -          -       -      -      vol-1,vol-2  0    -    -                    to be stopped, awaits the drain hook`)
}
