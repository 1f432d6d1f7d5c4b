package aws

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

func TestTargetStates(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		q := cloud.Query{Groups: r.launch(simple(ec2Fleet, 2)), Ready: noneReady, TargetGroups: []string{targetARN}}
		id := r.live()[0]
		_ = failure(t, r.Register(t.Context(), targetARN, []string{id, unknownID}), cloud.NotFound)
		for _, tc := range []struct {
			setup ec2sim.TargetGroupSetup
			want  cloud.TargetState
		}{
			{ec2sim.TargetGroupSetup{}, cloud.TargetServing},
			{ec2sim.TargetGroupSetup{NoLoadBalancer: true}, cloud.TargetServing},
			{ec2sim.TargetGroupSetup{DisabledZones: []string{"us-east-1a"}}, cloud.TargetUnready},
			{ec2sim.TargetGroupSetup{HealthChecks: ec2sim.HealthChecksOff}, cloud.TargetServing},
			{ec2sim.TargetGroupSetup{HealthChecks: ec2sim.HealthChecksBroken}, cloud.TargetUnready},
		} {
			tc.setup.ARN = targetARN
			ok(t, r.sim.SetTargetGroup(tc.setup))
			same(t, fmt.Sprint(tc.setup), r.read(q).TargetGroups, map[string]cloud.TargetGroup{targetARN: {Targets: map[string]cloud.TargetState{id: tc.want}}})
		}
		ok(t, r.Deregister(t.Context(), targetARN, append(r.live(), unknownID)))
		same(t, "afterwards", r.read(q).TargetGroups, map[string]cloud.TargetGroup{targetARN: {}})
	})
}

func TestTargetStateOnSeveralPorts(t *testing.T) {
	for ports, want := range map[string]cloud.TargetState{
		"unused/Target.NotRegistered":         cloud.TargetAbsent,
		"unused/Target.NotRegistered healthy": cloud.TargetServing,
		"unused/Target.InvalidState":          cloud.TargetUnready,
		"unheard-of":                          cloud.TargetUnready,
		"healthy initial healthy":             cloud.TargetUnready,
		"healthy draining unhealthy":          cloud.TargetDraining,
		"unhealthy.draining healthy":          cloud.TargetDraining,
	} {
		simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
			var members string
			for port := range strings.FieldsSeq(ports) {
				state, reason, _ := strings.Cut(port, "/")
				members += "<member><Target><Id>i-1</Id></Target><TargetHealth><State>" + state + "</State><Reason>" + reason + "</Reason></TargetHealth></member>"
			}
			r.answer("DescribeTargetHealth", "<r><DescribeTargetHealthResult><TargetHealthDescriptions>"+members+"</TargetHealthDescriptions></DescribeTargetHealthResult></r>")
			same(t, ports, r.read(cloud.Query{TargetGroups: []string{targetARN}, Draining: true}).TargetGroups[targetARN].Targets["i-1"], want)
		})
	}
}

func TestUnreadTargetGroupIsAbsentAndDeletedOneIsEmpty(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		const deleted = targetARN + "0"
		o := r.read(cloud.Query{TargetGroups: []string{deleted}, Draining: true})
		same(t, "deleted", []any{o.TargetGroups, o.ChecksErr == nil}, []any{map[string]cloud.TargetGroup{deleted: {}}, true})

		r.launch(simple(ec2Fleet, 1))
		ok(t, r.Register(t.Context(), targetARN, r.live()))
		ok(t, r.sim.SetTargetGroup(ec2sim.TargetGroupSetup{ARN: targetARN, NoLoadBalancer: true}))
		for _, action := range []string{"DescribeTargetHealth", "DescribeTargetGroups"} {
			r.sim.AddFault(ec2sim.Fault{Action: action, Code: "AccessDenied", Status: 403, Count: 1})
			o = r.read(cloud.Query{TargetGroups: []string{targetARN}, Draining: true})
			same(t, "without "+action, o.TargetGroups, nil)
			_ = failure(t, o.ChecksErr, cloud.Permission)
		}
	})
}

func TestDraining(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *rig) {
		q := cloud.Query{Groups: r.launch(simple(ec2Fleet, 1)), TargetGroups: []string{targetARN}}
		time.Sleep(5 * time.Minute)
		id := r.live()[0]
		ok(t, r.Register(t.Context(), targetARN, []string{id}))
		ok(t, r.Deregister(t.Context(), targetARN, []string{id}))
		same(t, "while all are ready", r.read(q).TargetGroups, nil)

		q.Draining = true
		delay := 300 * time.Second
		same(t, "draining", r.read(q).TargetGroups[targetARN], cloud.TargetGroup{Targets: map[string]cloud.TargetState{id: cloud.TargetDraining}, DrainDelay: &delay})
		time.Sleep(delay)
		same(t, "drained", r.read(q).TargetGroups[targetARN], cloud.TargetGroup{DrainDelay: &delay})
	})
}

func TestDrainDelayIsOptional(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		const action = "DescribeTargetGroupAttributes"
		q := cloud.Query{TargetGroups: []string{targetARN}, Draining: true}
		r.sim.AddFault(ec2sim.Fault{Action: action, Code: "AccessDenied", Status: 403})
		same(t, "calls while it is denied", r.actions(func() {
			for range 2 {
				o := r.read(q)
				same(t, "observation", []any{o.TargetGroups, o.ChecksErr == nil}, []any{map[string]cloud.TargetGroup{targetARN: {}}, true})
			}
		}), []string{action, "DescribeTargetHealth", "DescribeTargetHealth"})

		time.Sleep(drainDelayTTL)
		r.sim.ClearFaults()
		r.sim.AddFault(ec2sim.Fault{Action: action, Status: 500, Count: 1})
		same(t, "during a passing fault", r.read(q).TargetGroups[targetARN].DrainDelay, nil)
		same(t, "just after it", r.read(q).TargetGroups[targetARN].DrainDelay, new(300*time.Second))
	})
}
