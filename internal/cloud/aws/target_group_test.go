package aws

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/cloudtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
)

func TestTargetStates(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(ec2Fleet, 2)), Ready: noneReady, TargetGroups: []string{targetARN}}
		id := r.Live()[0]
		_ = cloudtest.Failure(t, r.Register(t.Context(), []string{targetARN}, []string{id, unknownID}), cloud.NotFound)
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
			expect.NoError(t, r.Sim.SetTargetGroup(tc.setup))
			expect.Equal(t, fmt.Sprint(tc.setup), r.read(q).TargetGroups, map[string]cloud.TargetGroup{targetARN: {Targets: map[string]cloud.TargetState{id: tc.want}}})
		}
		expect.NoError(t, r.Deregister(t.Context(), []string{targetARN}, append(r.Live(), unknownID)))
		expect.Equal(t, "afterwards", r.read(q).TargetGroups, map[string]cloud.TargetGroup{targetARN: {}})
	})
}

func TestAPollWaitsOnlyOnceForAnActionThatHangs(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(ec2Fleet, 2)), Ready: noneReady}
		for i := range 10 * concurrency {
			q.TargetGroups = append(q.TargetGroups, fmt.Sprint(targetARN, i))
		}
		r.Hang("DescribeTargetHealth")
		start := time.Now()
		var observed cloud.Observation
		r.Poll(t.Context(), []cloud.Query{q}, func(_ int, o cloud.Observation) { observed = o })
		expect.Equal(t, "waited for one attempt", time.Since(start) < 2*attemptTimeout, true)
		expect.Equal(t, "instances", len(observed.Instances), 2)
		expect.Equal(t, "the checks' failure", cloudtest.Failure(t, observed.ChecksErr, cloud.Unavailable).Code, codeTimeout)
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
		simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
			var members string
			for port := range strings.FieldsSeq(ports) {
				state, reason, _ := strings.Cut(port, "/")
				members += "<member><Target><Id>i-1</Id></Target><TargetHealth><State>" + state + "</State><Reason>" + reason + "</Reason></TargetHealth></member>"
			}
			r.Answer("DescribeTargetHealth", "<r><DescribeTargetHealthResult><TargetHealthDescriptions>"+members+"</TargetHealthDescriptions></DescribeTargetHealthResult></r>")
			expect.Equal(t, ports, r.read(cloud.Query{TargetGroups: []string{targetARN}, Draining: true}).TargetGroups[targetARN].Targets["i-1"], want)
		})
	}
}

func TestUnreadTargetGroupIsAbsentAndDeletedOneIsEmpty(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		const deleted = targetARN + "0"
		o := r.read(cloud.Query{TargetGroups: []string{deleted}, Draining: true})
		expect.Equal(t, "deleted", []any{o.TargetGroups, o.ChecksErr == nil}, []any{map[string]cloud.TargetGroup{deleted: {}}, true})

		r.Launch(cloudtest.Simple(ec2Fleet, 1))
		expect.NoError(t, r.Register(t.Context(), []string{targetARN}, r.Live()))
		expect.NoError(t, r.Sim.SetTargetGroup(ec2sim.TargetGroupSetup{ARN: targetARN, NoLoadBalancer: true}))
		for _, action := range []string{"DescribeTargetHealth", "DescribeTargetGroups"} {
			r.Sim.AddFault(ec2sim.Fault{Action: action, Code: "AccessDenied", Status: 403, Count: 1})
			o = r.read(cloud.Query{TargetGroups: []string{targetARN}, Draining: true})
			expect.Equal(t, "without "+action, o.TargetGroups, nil)
			_ = cloudtest.Failure(t, o.ChecksErr, cloud.Permission)
		}
	})
}

func TestDraining(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(ec2Fleet, 1)), TargetGroups: []string{targetARN}}
		time.Sleep(5 * time.Minute)
		id := r.Live()[0]
		expect.NoError(t, r.Register(t.Context(), []string{targetARN}, []string{id}))
		expect.NoError(t, r.Deregister(t.Context(), []string{targetARN}, []string{id}))
		expect.Equal(t, "while all are ready", r.read(q).TargetGroups, nil)

		q.Draining = true
		delay := 300 * time.Second
		expect.Equal(t, "draining", r.read(q).TargetGroups[targetARN], cloud.TargetGroup{Targets: map[string]cloud.TargetState{id: cloud.TargetDraining}, DrainDelay: &delay})
		time.Sleep(delay)
		expect.Equal(t, "drained", r.read(q).TargetGroups[targetARN], cloud.TargetGroup{DrainDelay: &delay})
	})
}

func TestDrainDelayIsOptional(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		const action = "DescribeTargetGroupAttributes"
		q := cloud.Query{TargetGroups: []string{targetARN}, Draining: true}
		r.Sim.AddFault(ec2sim.Fault{Action: action, Code: "AccessDenied", Status: 403})
		expect.Equal(t, "calls while it is denied", r.actions(func() {
			for range 2 {
				o := r.read(q)
				expect.Equal(t, "observation", []any{o.TargetGroups, o.ChecksErr == nil}, []any{map[string]cloud.TargetGroup{targetARN: {}}, true})
			}
		}), []string{action, "DescribeTargetHealth", "DescribeTargetHealth"})

		time.Sleep(drainDelayTTL)
		r.Sim.ClearFaults()
		r.Sim.AddFault(ec2sim.Fault{Action: action, Status: 500, Count: 1})
		expect.Equal(t, "during a passing fault", r.read(q).TargetGroups[targetARN].DrainDelay, nil)
		expect.Equal(t, "just after it", r.read(q).TargetGroups[targetARN].DrainDelay, new(300*time.Second))
	})
}
