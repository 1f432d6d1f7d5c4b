package scenario

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/spotd-project/spotd/internal/ec2sim"
)

// The simulator's client answers in process, so this is never dialled.
const endpoint = "http://127.0.0.1"

// An Outsider is a person or a program that uses the account without spotd.
type Outsider struct {
	EC2 *ec2.Client
	ELB *elb.Client

	t    *testing.T
	ssm  *ssm.Client
	http *http.Client
}

// maxAttempts gets a call past the hostile profile's server errors.
const maxAttempts = 10

func newOutsider(t *testing.T, sim *ec2sim.Sim) Outsider {
	config := aws.Config{
		Region: "us-east-1", BaseEndpoint: new(endpoint), HTTPClient: sim.Client(),
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""), RetryMaxAttempts: maxAttempts,
	}
	return Outsider{ec2.NewFromConfig(config), elb.NewFromConfig(config), t, ssm.NewFromConfig(config), sim.Client()}
}

// Call makes an EC2 call from its wire parameters.
func (o Outsider) Call(action string, params map[string]string) {
	o.t.Helper()
	form := url.Values{"Action": {action}, "Version": {"2016-11-15"}}
	for key, value := range params {
		form.Set(key, value)
	}
	for attempt := 1; ; attempt++ {
		response, err := o.http.PostForm(endpoint, form)
		if err != nil {
			o.t.Fatal(err)
		}
		body := Must(io.ReadAll(response.Body))(o.t)
		response.Body.Close()
		switch {
		case response.StatusCode == http.StatusOK:
			return
		case response.StatusCode < http.StatusInternalServerError || attempt == maxAttempts:
			o.t.Fatalf("%s: %s", action, body)
		}
	}
}

// KindOf returns the kind of a group, by its id.
func KindOf(group string) Kind {
	prefix, _, _ := strings.Cut(group, "-")
	return map[string]Kind{"fleet": EC2Fleet, "sfr": SpotFleet, "sir": SpotInstance}[prefix]
}

// SetTarget resizes a fleet, and has EC2 end the excess.
func (o Outsider) SetTarget(fleet string, target int32) {
	o.t.Helper()
	if KindOf(fleet) == SpotFleet {
		Must(o.EC2.ModifySpotFleetRequest(o.t.Context(), &ec2.ModifySpotFleetRequestInput{
			SpotFleetRequestId: &fleet, TargetCapacity: &target, ExcessCapacityTerminationPolicy: types.ExcessCapacityTerminationPolicyDefault,
		}))(o.t)
		return
	}
	Must(o.EC2.ModifyFleet(o.t.Context(), &ec2.ModifyFleetInput{
		FleetId: &fleet, ExcessCapacityTerminationPolicy: types.FleetExcessCapacityTerminationPolicyTermination,
		TargetCapacitySpecification: &types.TargetCapacitySpecificationRequest{TotalTargetCapacity: &target, SpotTargetCapacity: &target},
	}))(o.t)
}

// Terminate terminates an instance.
func (o Outsider) Terminate(instance string) {
	o.t.Helper()
	Must(o.EC2.TerminateInstances(o.t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{instance}}))(o.t)
}

// Stop stops an instance.
func (o Outsider) Stop(instance string) {
	o.t.Helper()
	Must(o.EC2.StopInstances(o.t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{instance}}))(o.t)
}

// Start starts a stopped instance.
func (o Outsider) Start(instance string) {
	o.t.Helper()
	Must(o.EC2.StartInstances(o.t.Context(), &ec2.StartInstancesInput{InstanceIds: []string{instance}}))(o.t)
}

// SetTag tags a resource.
func (o Outsider) SetTag(id, key, value string) {
	o.t.Helper()
	Must(o.EC2.CreateTags(o.t.Context(), &ec2.CreateTagsInput{Resources: []string{id}, Tags: []types.Tag{{Key: &key, Value: &value}}}))(o.t)
}

// RemoveTag takes a tag off a resource.
func (o Outsider) RemoveTag(id, key string) {
	o.t.Helper()
	Must(o.EC2.DeleteTags(o.t.Context(), &ec2.DeleteTagsInput{Resources: []string{id}, Tags: []types.Tag{{Key: &key}}}))(o.t)
}

// DeleteTemplate deletes a launch template.
func (o Outsider) DeleteTemplate(id string) {
	o.t.Helper()
	Must(o.EC2.DeleteLaunchTemplate(o.t.Context(), &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &id}))(o.t)
}

// PublishImage points an SSM parameter at an image, and returns the alias as a spec spells it.
func (o Outsider) PublishImage(image string) (alias string) {
	o.t.Helper()
	Must(o.ssm.PutParameter(o.t.Context(), &ssm.PutParameterInput{Name: new("/image"), Value: &image, Type: "String", Overwrite: new(true)}))(o.t)
	return `"ssm:/image"`
}
