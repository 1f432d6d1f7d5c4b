package ec2sim_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spotd-project/spotd/internal/ec2sim"
)

const drainAttribute = "deregistration_delay.timeout_seconds"

// target is one instance, in zone b, that its fleet has put in the demo target group.
type target struct {
	*account
	elb *elb.Client
	ids []elbtypes.TargetDescription
}

func (a *account) newTarget() target {
	in := spotFleetOf(1, types.SpotFleetLaunchSpecification{ImageId: new(image), InstanceType: "m5.large"})
	in.SpotFleetRequestConfig.LoadBalancersConfig = &types.LoadBalancersConfig{
		TargetGroupsConfig: &types.TargetGroupsConfig{TargetGroups: []types.TargetGroup{{Arn: new(targetGroup)}}},
	}
	do(a, a.ec2.RequestSpotFleet, in)
	time.Sleep(settle)
	return target{a, elb.NewFromConfig(a.config), []elbtypes.TargetDescription{{Id: &a.live()[0].ID}}}
}

func (t target) wantHealth(when, want string) {
	t.Helper()
	out, err := t.elb.DescribeTargetHealth(t.ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: new(targetGroup), Targets: t.ids})
	t.ok(err)
	health := out.TargetHealthDescriptions[0].TargetHealth
	equal(t, when, strings.TrimSpace(string(health.State)+" "+string(health.Reason)), want)
}

func (t target) deregister() {
	t.Helper()
	_, err := t.elb.DeregisterTargets(t.ctx, &elb.DeregisterTargetsInput{TargetGroupArn: new(targetGroup), Targets: t.ids})
	t.ok(err)
}

func (t target) setAttribute(key, value string) error {
	_, err := t.elb.ModifyTargetGroupAttributes(t.ctx, &elb.ModifyTargetGroupAttributesInput{
		TargetGroupArn: new(targetGroup), Attributes: []elbtypes.TargetGroupAttribute{{Key: &key, Value: &value}},
	})
	return err
}

func (t target) registrations() []ec2sim.Registration { return t.World().Instances[0].Registrations }

func TestTargetDrainsForItsGroupsDelay(t *testing.T) {
	for name, tc := range map[string]struct {
		opts      ec2sim.Options
		attribute string
		drain     time.Duration
	}{
		"default":     {realistic, "300", 300 * time.Second},
		"its own":     {realistic, "45", 45 * time.Second},
		"at speed 10": {ec2sim.Options{Profile: ec2sim.Realistic, Speed: 10}, "300", 30 * time.Second},
		"instant":     {instant, "300", 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, tc.opts, func(a *account) {
				target := a.newTarget()
				if tc.attribute != "300" {
					a.ok(target.setAttribute(drainAttribute, tc.attribute))
				}
				out, err := target.elb.DescribeTargetGroupAttributes(a.ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: new(targetGroup)})
				a.ok(err)
				equal(a, "attribute", []string{*out.Attributes[0].Key, *out.Attributes[0].Value}, []string{drainAttribute, tc.attribute})

				target.wantHealth("registered by the fleet", "healthy")
				start := time.Now()
				target.deregister()
				if tc.drain > 0 {
					time.Sleep(tc.drain - time.Second)
					target.deregister()
					target.wantHealth("just before the end", "draining Target.DeregistrationInProgress")
					time.Sleep(time.Second)
				}
				target.wantHealth("drained", "unused Target.NotRegistered")
				equal(a, "record", target.registrations(), []ec2sim.Registration{
					{TargetGroup: targetGroup, RegisteredAt: a.live()[0].RunningAt, DeregisteredAt: start, DrainedAt: start.Add(tc.drain)},
				})
			})
		})
	}
}

func TestRegisteringAgainEndsADrainAndStartsHealthChecks(t *testing.T) {
	simulate(t, realistic, func(a *account) {
		target := a.newTarget()
		target.deregister()
		_, err := target.elb.RegisterTargets(a.ctx, &elb.RegisterTargetsInput{TargetGroupArn: new(targetGroup), Targets: target.ids})
		a.ok(err)
		target.wantHealth("at once", "initial Elb.InitialHealthChecking")
		time.Sleep(time.Hour)
		target.wantHealth("later", "healthy")
		equal(a, "registrations", len(target.registrations()), 2)
		equal(a, "the first one's drain", target.registrations()[0].DrainedAt, time.Time{})
	})
}

func TestTargetGroupSetupDecidesHealth(t *testing.T) {
	simulate(t, realistic, func(a *account) {
		target := a.newTarget()
		for _, tc := range []struct {
			setup, health string
			balancers     int
		}{
			{`"no_load_balancer": true`, "unused Target.NotInUse", 0},
			{`"disabled_zones": ["us-east-1b"]`, "unused Target.NotInUse", 1},
			{`"health_checks": "off"`, "unavailable Target.HealthCheckDisabled", 1},
			{`"health_checks": "broken"`, "unavailable Elb.InternalError", 1},
			{`"disabled_zones": ["us-east-1a"]`, "healthy", 1},
		} {
			a.control("/sim/target-group", `{"arn": "`+targetGroup+`", `+tc.setup+`}`)
			target.wantHealth(tc.setup, tc.health)
			out, err := target.elb.DescribeTargetGroups(a.ctx, &elb.DescribeTargetGroupsInput{Names: []string{"demo"}})
			a.ok(err)
			group := out.TargetGroups[0]
			equal(a, "group", *group.TargetGroupArn, targetGroup)
			equal(a, "load balancers", len(group.LoadBalancerArns), tc.balancers)
			equal(a, "health checks", *group.HealthCheckEnabled, !strings.Contains(tc.setup, "off"))
		}
	})
}

func TestTargetGroupRefusals(t *testing.T) {
	simulate(t, instant, func(a *account) {
		target := a.newTarget()
		_, err := target.elb.DescribeTargetGroups(a.ctx, &elb.DescribeTargetGroupsInput{Names: []string{"other"}})
		equal(a, "unknown group", errorCode(err), "TargetGroupNotFound")
		equal(a, "long delay", errorCode(target.setAttribute(drainAttribute, "3601")), "ValidationError")
		equal(a, "unknown attribute", errorCode(target.setAttribute("colour", "1")), "ValidationError")
		for _, body := range []string{`{}`, `{"arn": "` + targetGroup + `0"}`, `{"arn": "` + targetGroup + `", "health_checks": "slow"}`} {
			status, _ := a.post("/sim/target-group", body)
			equal(a, body, status, http.StatusBadRequest)
		}
	})
}
