package status

import (
	"cmp"
	"fmt"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file turns a failure into a condition that users can act on.

// explainShortfall is explain, except that waiting helps where spotd or IAM is about to get round the failure.
func explainShortfall(v View, f *statepb.Failure) *spotdv1.Condition {
	d, c := v.Draft, explain(v.Draft, f)
	if record.IsShortage(f) && !d.Active.OneTime() {
		adviseOnShortage(v, c)
	}
	// A fleet that meets a quota in one pool may yet fill from those that count against another.
	mayPass := c.Reason == spotdv1.Reason_REASON_BAD_ROLE || c.Reason == spotdv1.Reason_REASON_QUOTA && f.Action == "" && len(d.Active.Allowed.List) > 1
	if c.Reason == spotdv1.Reason_REASON_QUOTA && d.Active.Job() { // once any instance has fitted under the quota, the rest follow as they finish
		mayPass, c.WaitingHelps = true, c.WaitingHelps || len(d.Members) > 0 || d.Progress.Job.Outcomes.Completed > 0
	}
	c.WaitingHelps = c.WaitingHelps || mayPass && !d.Passed(f.Since, Grace)
	if f.OnlyIn != nil {
		c.Message, c.WaitingHelps = describePools(f.OnlyIn)+": "+c.Message, true
	}
	return c
}

// adviseOnShortage adds what fallback or the surge could do about a shortage, or says that fallback is seeing to it.
func adviseOnShortage(v View, c *spotdv1.Condition) {
	d, policy := v.Draft, v.Draft.Active.Spec.Fallback
	short := v.Plan.Want[capacity.Spot]
	for _, m := range d.Members {
		if m.Live() && !m.Instance.OnDemand && !goal.IsDoubtful(d, m) {
			short -= m.Instance.Weight
		}
	}
	coverFails := v.Goal.FallbackFleet != nil && v.Goal.FallbackFleet.Trouble != nil || d.Retry(statepb.Operation_OPERATION_CREATE_FALLBACK, "") != nil
	switch {
	case capacity.Covers(0, short): // only a surge or on-demand capacity is held, which fallback does not cover
		if c.Reason == spotdv1.Reason_REASON_QUOTA && v.Goal.Surge > 0 && d.InRollout() {
			c.Fix += ", or set rollout.surge to 0, which ends each instance before it replaces it"
		}
	case d.Progress.Fallback.GetWithheld() > 0 || d.Progress.Placement.GetWithheldOnDemand() > 0:
		c.Fix += ", or raise max_hourly_cost, which withholds on-demand cover"
	case v.Goal.Placement != nil && policy.GetMaxCapacity() == 0 && spec.MayFallBack(d.Active.Spec) && !coverFails:
		c.WaitingHelps, c.Fix = true, "none needed: availability covers it with other pools or on-demand capacity"
	case policy == nil && !d.Active.KeepsDisks() && v.Goal.Placement == nil:
		c.Fix += ", or set fallback to use on-demand capacity"
	case policy == nil || coverFails:
	case !capacity.Covers(float64(policy.GetMaxCapacity()), short):
		c.Fix += ", or raise fallback.max_capacity"
	case d.InRollout():
		c.WaitingHelps = true
		c.Fix += "; fallback covers missing capacity meanwhile, but replaces no outdated instance"
	default:
		c.WaitingHelps, c.Fix = true, "none needed: fallback covers it with on-demand capacity"
	}
}

// describePools names the pools of a failure.
func describePools(named *statepb.Pool) string {
	place := cmp.Or(named.Subnet, named.Zone)
	if named.InstanceType != "" && place != "" {
		return named.InstanceType + " in " + place
	}
	return cmp.Or(named.InstanceType, place, "one pool")
}

// unreachable tells of reads that fail. Its time is that of the last one that worked.
func unreachable(d *record.Draft) *spotdv1.Condition {
	f := d.Progress.ReadFailure
	if f == nil {
		return nil
	}
	c := explain(d, f)
	if record.IsTransient(f) {
		c.Reason = spotdv1.Reason_REASON_UNREACHABLE
	}
	return c
}

// UnreadVolumeTags tells that spotd could not look for drift in the tags of volumes.
func UnreadVolumeTags(d *record.Draft, f *statepb.Failure) *spotdv1.Condition {
	c := explain(d, f)
	if record.IsTransient(f) {
		c.Reason = spotdv1.Reason_REASON_UNREACHABLE
	}
	c.Message = "spotd may miss drift in the tags of volumes: " + c.Message
	return c
}

// machineCalls are those that only stops, starts, volumes and Elastic IPs need.
var machineCalls = []string{"StopInstances", "StartInstances", "CreateVolume", "AttachVolume", "ModifyVolume", "DeleteVolume", "DescribeAddresses", "AssociateAddress", "DisassociateAddress"}

// explain turns EC2's words into a cause, a fix that this request allows, and whether waiting will help.
func explain(d *record.Draft, f *statepb.Failure) *spotdv1.Condition {
	c := record.Refusal(f)
	say := func(reason spotdv1.Reason, message, fix string) { c.Reason, c.Message, c.Fix = reason, message, fix }
	switch f.Class {
	case statepb.ErrorClass_ERROR_CLASS_NO_CAPACITY:
		say(spotdv1.Reason_REASON_NO_CAPACITY, "EC2 has no capacity in the request's pools", byEditing(d, "add instance types or zones"))
		if f.OnlyIn != nil {
			c.Message = "EC2 has no capacity"
		}
		if c.WaitingHelps = true; d.Active.KeepsDisks() && len(lists.Filter(d.Members, func(m *record.Member) bool { return !m.Gone() })) >= int(record.Total(d.Progress.Target.Value)) && !d.Active.UsesFleet() {
			c.Fix = "wait: a stopped instance can start again only in its own pool"
		} else if len(record.StorageOf(d).InService()) > 0 {
			c.Fix = "add instance types; an instance can run only in the zone of its persistent volumes"
		}
	case statepb.ErrorClass_ERROR_CLASS_BLACKLISTED:
		say(spotdv1.Reason_REASON_NO_CAPACITY, "launches have failed, most likely for lack of capacity, and EC2 waits 13 minutes or more before it tries again", byEditing(d, "add instance types or zones"))
		c.WaitingHelps = true
	case statepb.ErrorClass_ERROR_CLASS_SUBNET_FULL:
		say(spotdv1.Reason_REASON_NO_CAPACITY, "the subnet has too few free addresses", "free some, or "+byEditing(d, "add a subnet in another zone"))
		c.WaitingHelps = true
	case statepb.ErrorClass_ERROR_CLASS_PRICE_TOO_LOW:
		say(spotdv1.Reason_REASON_PRICE_TOO_LOW, "the Spot price is above the request's limit"+priceLimit(d, f), byEditing(d, "raise or remove max_price"))
		if !d.Active.UsesFleet() {
			c.Fix = byReplacing(d, "raise or remove max_price")
		}
	case statepb.ErrorClass_ERROR_CLASS_PRICE_CAP:
		say(spotdv1.Reason_REASON_PRICE_CAP, "the price cap is reached: another instance would cost more than fleet.max_total_price allows",
			byReplacing(d, "ask for less, or raise or remove fleet.max_total_price"))
	case statepb.ErrorClass_ERROR_CLASS_QUOTA:
		say(spotdv1.Reason_REASON_QUOTA, "an EC2 quota of the account is used up", "raise the quota")
	case statepb.ErrorClass_ERROR_CLASS_REFUSED, statepb.ErrorClass_ERROR_CLASS_WRONG_TYPE:
		c.Fix = byEditing(d, "correct the spec and apply it")
	case statepb.ErrorClass_ERROR_CLASS_NO_SUCH_POOL:
		c.Fix = byEditing(d, "use another instance type, subnet or zone")
	case statepb.ErrorClass_ERROR_CLASS_IMAGE_NOT_SHARED:
		c.Fix = "have its owner share it again, or " + byReplacing(d, "use another image")
	case statepb.ErrorClass_ERROR_CLASS_NOT_SUBSCRIBED:
		c.Fix = "subscribe to it at the address that EC2 gives, or " + byReplacing(d, "use another image")
	case statepb.ErrorClass_ERROR_CLASS_TERMINATION_PROTECTED:
		say(spotdv1.Reason_REASON_REFUSED, "an instance that is to end has EC2's termination protection",
			fmt.Sprintf("if it may end, run \"aws ec2 modify-instance-attribute --region %s --no-disable-api-termination --instance-id ID\"", d.Active.Spec.GetRegion()))
	case statepb.ErrorClass_ERROR_CLASS_TOO_SOON:
		say(spotdv1.Reason_REASON_VOLUME, "EC2 limits how often a volume may be modified, and does not allow it just now", "none needed: spotd tries again, which can take hours")
		c.WaitingHelps = true
	case statepb.ErrorClass_ERROR_CLASS_UNKNOWN:
		say(spotdv1.Reason_REASON_UNEXPLAINED, "EC2 leaves the request short, for a reason that spotd does not know", "see what EC2 says; spotd and EC2 keep trying")
		if c.WaitingHelps = true; f.Action != "" {
			c.Message = "EC2 fails " + f.Action + ", for a reason that spotd does not know"
		}
	case statepb.ErrorClass_ERROR_CLASS_BAD_ROLE:
		c.Fix = "check launch.instance_profile and fleet.iam_fleet_role"
	case statepb.ErrorClass_ERROR_CLASS_NO_SERVICE_ROLE:
		role := spec.ServiceRoles[d.Active.Spec.Kind]
		say(spotdv1.Reason_REASON_PERMISSION, "the account lacks the service-linked role "+role.Name+", and spotd may not create it",
			fmt.Sprintf("run %q", role.CreateCommand(d.Active.Spec.GetRegion())))
	case statepb.ErrorClass_ERROR_CLASS_PERMISSION:
		say(spotdv1.Reason_REASON_PERMISSION, "spotd's AWS identity may not call "+cmp.Or(f.Action, "what this request needs"),
			"grant it in spotd's IAM policy; a launch also needs iam:PassRole for its roles")
		if slices.Contains(machineCalls, f.Action) {
			c.Fix = "give spotd's identity the second IAM policy, iam-policy-machines.json; \"spotcli doctor\" prints what is missing"
		}
	case statepb.ErrorClass_ERROR_CLASS_CREDENTIALS:
		say(spotdv1.Reason_REASON_CREDENTIALS, "spotd's AWS credentials do not work", "renew them; spotd carries on by itself once they do")
	default:
		c.WaitingHelps = true
		say(spotdv1.Reason_REASON_UNEXPLAINED, "EC2 is not answering "+f.Action, "none needed: spotd keeps trying, and EC2 keeps capacity up meanwhile")
		if f.Class != statepb.ErrorClass_ERROR_CLASS_UNAVAILABLE {
			c.Message = "EC2 has yet to catch up with " + cmp.Or(f.Action, "an earlier call")
		} else if f.Action == "" {
			c.Message, c.Fix = "EC2 leaves the request short, by a fault of its own", "none needed: it keeps trying"
		}
	}
	return c
}

// priceLimit names the limit of the pools that a failure concerns, if they have the same one. EC2's own words may not.
func priceLimit(d *record.Draft, f *statepb.Failure) string {
	concerned := lists.Filter(d.Active.Allowed.List, func(pool *statepb.Pool) bool { return record.Concerns(f.OnlyIn, pool) })
	if limits := lists.Distinct(lists.Map(concerned, (*statepb.Pool).GetMaxPrice)); len(limits) == 1 && limits[0] != "" {
		return " of $" + limits[0]
	}
	return ""
}
