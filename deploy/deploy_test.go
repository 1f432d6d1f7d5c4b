package deploy_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spotd-project/spotd/deploy"
	"github.com/spotd-project/spotd/internal/doctor/needs"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/iampolicy"
	"github.com/spotd-project/spotd/internal/lists"
)

// keys are the condition keys of a call.
type keys = map[string]string

func shipped() (all []iampolicy.Statement) {
	for _, policy := range deploy.Policies() {
		all = append(all, expect.Must(iampolicy.Parse(policy))...)
	}
	return all
}

// allows evaluates the shipped policies as IAM does, as far as they need.
func allows(t *testing.T, action, resource string, context keys) bool {
	return slices.ContainsFunc(shipped(), func(s iampolicy.Statement) bool {
		expect.Equal(t, s.Sid, s.Effect, iampolicy.Allow)
		holds := s.Covers(action) && matchesAny(s.Resource, resource)
		for operator, conditions := range s.Condition {
			for key, values := range conditions {
				switch value, present := context[key]; operator {
				case "Null":
					holds = holds && present == (values[0] == "false")
				case "StringLike":
					holds = holds && present && matchesAny(values, value)
				case "StringEquals", "Bool":
					holds = holds && slices.Contains(values, value)
				case "ForAllValues:StringLike":
					holds = holds && (!present || matchesAny(values, value))
				default:
					t.Fatalf("%s uses %s, which this test cannot evaluate", s.Sid, operator)
				}
			}
		}
		return holds
	})
}

func matchesAny(patterns []string, text string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return iampolicy.Match(pattern, text) })
}

func TestThePolicyInEveryPartition(t *testing.T) {
	owned, tagging := keys{"aws:ResourceTag/spotd:owner": "a"}, keys{"aws:RequestTag/spotd:owner": "a"}
	persistent, onDemand := keys{"aws:ResourceTag/spotd:volume": "1 /dev/xvdb"}, keys{"ec2:InstanceMarketType": "on-demand"}
	for partition, ec2Service := range map[string]string{"aws": "ec2.amazonaws.com", "aws-us-gov": "ec2.amazonaws.com", "aws-cn": "ec2.amazonaws.com.cn"} {
		for _, tc := range []struct {
			action, resource string
			context          keys
			want             bool
		}{
			{"ec2:CancelSpotFleetRequests", "ec2:r:1:spot-fleet-request/sfr-1", owned, true},
			{"ec2:CancelSpotFleetRequests", "ec2:r:1:spot-fleet-request/sfr-1", nil, false},
			{"ec2:ModifySpotFleetRequest", "ec2:r:1:spot-fleet-request/sfr-1", owned, true},
			{"ec2:ModifySpotFleetRequest", "ec2:r:1:spot-fleet-request/sfr-1", nil, false},
			{"ec2:ModifySpotFleetRequest", "ec2:r:1:launch-template/lt-1", nil, true},
			{"ec2:ModifySpotFleetRequest", "ec2:r:1:subnet/subnet-1", nil, true},
			{"ec2:CreateTags", "ec2:r:1:spot-fleet-request/sfr-1", tagging, true},

			{"ec2:RunInstances", "ec2:r:1:instance/*", nil, true},
			{"ec2:RunInstances", "ec2:r:1:placement-group/a", nil, true},
			{"ec2:RunInstances", "license-manager:r:1:license-configuration:lic-1", nil, true},

			{"ec2:CreateFleet", "ec2:r:1:fleet/*", tagging, true},
			{"ec2:CreateFleet", "ec2:r:1:fleet/*", nil, false},
			{"ec2:CreateTags", "ec2:r:1:instance/i-1", tagging, true},
			{"ec2:TerminateInstances", "ec2:r:1:instance/i-1", owned, true},
			{"ec2:TerminateInstances", "ec2:r:1:instance/i-1", keys{"ec2:InstanceMarketType": "on-demand"}, false},
			{"iam:PassRole", "iam::1:role/REPLACE-WITH-INSTANCE-ROLE", keys{"iam:PassedToService": ec2Service}, true},
			{"iam:GetRole", "iam::1:role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot", nil, true},
			{"iam:GetRole", "iam::1:role/AWSServiceRoleForEC2Spot", nil, true}, // A missing role has no path.
			{"iam:GetInstanceProfile", "iam::1:instance-profile/web", nil, true},
			{"sqs:ReceiveMessage", "sqs:r:1:spotd-events", nil, true},

			{"ec2:CreateTags", "ec2:r:1:spot-instances-request/*", keys{"ec2:CreateAction": "RunInstances"}, true},
			{"ec2:StopInstances", "ec2:r:1:instance/i-1", owned, true},
			{"ec2:StopInstances", "ec2:r:1:instance/i-1", onDemand, false},
			{"ec2:StartInstances", "ec2:r:1:instance/i-1", owned, true},
			{"ec2:ModifyInstanceAttribute", "ec2:r:1:security-group/sg-1", nil, true},
			{"ec2:ModifyInstanceAttribute", "ec2:r:1:instance/i-1", onDemand, false},
			{"ec2:ModifyNetworkInterfaceAttribute", "ec2:r:1:security-group/sg-1", nil, true},

			{"ec2:CreateVolume", "ec2:r:1:volume/*", keys{"aws:RequestTag/spotd:owner": "a", "aws:RequestTag/spotd:volume": "1 /dev/xvdb"}, true},
			{"ec2:CreateVolume", "ec2:r:1:volume/*", tagging, false},
			{"ec2:CreateVolume", "ec2:r::snapshot/snap-1", nil, true},
			{"ec2:CreateTags", "ec2:r:1:volume/*", keys{"ec2:CreateAction": "CreateVolume"}, true},
			{"ec2:AttachVolume", "ec2:r:1:volume/vol-1", persistent, true},
			{"ec2:AttachVolume", "ec2:r:1:volume/vol-1", nil, false},
			{"ec2:AttachVolume", "ec2:r:1:instance/i-1", keys{"ec2:InstanceMarketType": "spot"}, true},
			{"ec2:AttachVolume", "ec2:r:1:instance/i-1", onDemand, false},
			{"ec2:DeleteVolume", "ec2:r:1:volume/vol-1", persistent, true},
			{"ec2:DeleteVolume", "ec2:r:1:volume/vol-1", owned, false}, // One that outlived its instance has an owner too.
			{"ec2:ModifyVolume", "ec2:r:1:volume/vol-1", nil, true},
			{"ec2:DetachVolume", "ec2:r:1:volume/vol-1", persistent, false},

			{"ec2:AssociateAddress", "ec2:r:1:elastic-ip/REPLACE-WITH-ALLOCATION-ID", nil, true},
			{"ec2:AssociateAddress", "ec2:r:1:instance/i-1", owned, true},
			{"ec2:AssociateAddress", "ec2:r:1:instance/i-1", onDemand, false},
			{"ec2:DisassociateAddress", "ec2:r:1:network-interface/eni-1", nil, true},
			{"ec2:DisassociateAddress", "ec2:r:1:elastic-ip/eipalloc-1", nil, false},

			{"kms:Decrypt", "kms:r:1:key/REPLACE-WITH-KEY-ID", keys{"kms:ViaService": strings.Replace(ec2Service, ".", ".r.", 1)}, true},
			{"kms:Decrypt", "kms:r:1:key/REPLACE-WITH-KEY-ID", nil, false},
			{"kms:CreateGrant", "kms:r:1:key/REPLACE-WITH-KEY-ID", keys{"kms:GrantIsForAWSResource": "true"}, true},
			{"kms:CreateGrant", "kms:r:1:key/REPLACE-WITH-KEY-ID", nil, false},
		} {
			arn := "arn:" + partition + ":" + tc.resource
			if got := allows(t, tc.action, arn, tc.context); got != tc.want {
				t.Errorf("%s on %s with %v: allowed is %v", tc.action, arn, tc.context, got)
			}
		}
	}
}

func TestNoFileNamesAPartition(t *testing.T) {
	for _, name := range []string{"iam-policy.json", "iam-policy-machines.json", "events-queue.yaml"} {
		expect.Equal(t, name+" names one", strings.Contains(string(expect.Must(os.ReadFile(name))), "arn:aws"), false)
	}
}

func TestEachPolicyFitsAManagedPolicy(t *testing.T) {
	const limit = 6144 // IAM does not count white space.
	for i, policy := range deploy.Policies() {
		expect.Equal(t, "it is JSON", json.Valid([]byte(policy)), true)
		if size := len(strings.Join(strings.Fields(policy), "")); size > limit {
			t.Errorf("policy %d has %d characters, and the limit is %d", i+1, size, limit)
		}
	}
}

func TestDoctorKnowsExactlyThePolicysActions(t *testing.T) {
	var allowed, known []string
	for _, s := range shipped() {
		allowed = append(allowed, s.Action...)
	}
	for _, feature := range needs.Features {
		known = append(known, feature.Actions...)
	}
	for _, actions := range needs.Checks {
		known = append(known, actions...)
	}
	expect.Equal(t, "the actions in internal/doctor/needs", slices.Sorted(slices.Values(known)), lists.Distinct(allowed))
}

func TestTheManualNamesTheRolesAndTheGrant(t *testing.T) {
	manual := string(expect.Must(os.ReadFile("../docs/operating.md")))
	for _, words := range []string{"`AWSServiceRoleForEC2Fleet` | `ec2-fleet`, and `fallback` under any kind", "customer KMS key needs a grant", "default EBS key"} {
		expect.Equal(t, words, strings.Contains(manual, words), true)
	}
}
