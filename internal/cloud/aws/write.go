package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
)

// writeBatch is half of what EC2 allows.
const writeBatch = 500

// A writer changes and ends what exists in EC2.
type writer struct {
	*api
	groups *groupReader
}

func (w *writer) Modify(ctx context.Context, change cloud.FleetChange) error {
	if change.Total == nil {
		if len(change.Overrides) == 0 {
			return nil
		}
		change.OnDemand, change.Spot = nil, nil
	}
	size := spec.UnitSize(change.CapacityPerUnit)
	change.Overrides = size.WeightsToEC2(change.Overrides)
	for _, target := range []**int32{&change.Total, &change.OnDemand, &change.Spot} {
		if *target != nil {
			*target = new(size.ToEC2(**target))
		}
	}
	if cloud.KindOf(change.ID) == spotdv1.Kind_KIND_SPOT_FLEET {
		out, err := w.ec2().ModifySpotFleetRequest(ctx, &ec2.ModifySpotFleetRequestInput{
			SpotFleetRequestId:              &change.ID,
			ExcessCapacityTerminationPolicy: types.ExcessCapacityTerminationPolicyNoTermination,
			TargetCapacity:                  change.Total,
			OnDemandTargetCapacity:          change.OnDemand,
			LaunchTemplateConfigs:           spotFleetConfigs(change.Overrides),
		})
		return modifyError("ModifySpotFleetRequest", conv.OrZero(out).Return, err)
	}
	out, err := w.ec2().ModifyFleet(ctx, &ec2.ModifyFleetInput{
		FleetId:                         &change.ID,
		ExcessCapacityTerminationPolicy: types.FleetExcessCapacityTerminationPolicyNoTermination,
		TargetCapacitySpecification: conv.OrNil(types.TargetCapacitySpecificationRequest{
			TotalTargetCapacity: change.Total, OnDemandTargetCapacity: change.OnDemand, SpotTargetCapacity: change.Spot,
		}),
		LaunchTemplateConfigs: ec2FleetConfigs(change.Overrides),
	})
	return modifyError("ModifyFleet", conv.OrZero(out).Return, err)
}

func modifyError(action string, answer *bool, err error) error {
	if err == nil && answer != nil && !*answer {
		return &cloud.Error{Class: cloud.Busy, Action: action, Message: "EC2 declined the change without giving a reason"}
	}
	return bareError(err)
}

func (w *writer) Cancel(ctx context.Context, groups []string, permit cloud.Permit) error {
	ids := byKind(groups)
	return withPermit(ctx, permit, func(ctx context.Context) error {
		return forEach(slices.Collect(maps.Keys(ids)), func(kind spotdv1.Kind) error {
			return inChunks(ids[kind], cloud.MaxCancellations, func(ids []string) error { return w.cancelLive(ctx, kind, ids) })
		})
	})
}

// cancelLive cancels the groups that have not ended. EC2 refuses a second cancel
// with the same code as any other, and a wrong guess would leak a fleet, so after
// a refusal it reads their states.
func (w *writer) cancelLive(ctx context.Context, kind spotdv1.Kind, ids []string) error {
	err := writeItems(ids, func(ids []string) (itemErr, err error) { return w.cancel(ctx, kind, ids) })
	if err == nil || !slices.Contains([]cloud.Class{cloud.Busy, cloud.Refused, cloud.Unknown}, asError(err).Class) {
		return err
	}
	groups, readErr := w.groups.readGroups(ctx, kind, ids)
	if readErr != nil {
		return err
	}
	live := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return groups[id] != nil && groups[id].Ended() })
	switch len(live) {
	case 0:
		return nil
	case len(ids):
		return err
	}
	return w.cancelLive(ctx, kind, live)
}

// cancel returns the worst failure inside the reply apart from that of the call.
func (w *writer) cancel(ctx context.Context, kind spotdv1.Kind, ids []string) (itemErr, err error) {
	switch kind {
	case spotdv1.Kind_KIND_SPOT_INSTANCE:
		_, err = w.ec2().CancelSpotInstanceRequests(ctx, &ec2.CancelSpotInstanceRequestsInput{SpotInstanceRequestIds: ids})
		return nil, err
	case spotdv1.Kind_KIND_SPOT_FLEET:
		out, err := w.ec2().CancelSpotFleetRequests(ctx, &ec2.CancelSpotFleetRequestsInput{SpotFleetRequestIds: ids, TerminateInstances: new(false)})
		for _, item := range conv.OrZero(out).UnsuccessfulFleetRequests {
			e := conv.OrZero(item.Error)
			itemErr = worse(itemErr, itemError("CancelSpotFleetRequests", item.SpotFleetRequestId, string(e.Code), e.Message))
		}
		return itemErr, err
	}
	out, err := w.ec2().DeleteFleets(ctx, &ec2.DeleteFleetsInput{FleetIds: ids, TerminateInstances: new(false)})
	for _, item := range conv.OrZero(out).UnsuccessfulFleetDeletions {
		e := conv.OrZero(item.Error)
		itemErr = worse(itemErr, itemError("DeleteFleets", item.FleetId, string(e.Code), e.Message))
	}
	return itemErr, err
}

func (w *writer) Terminate(ctx context.Context, ids []string, permit cloud.Permit) error {
	return withPermit(ctx, permit, func(ctx context.Context) error {
		return inChunksOfKnown(ids, cloud.MaxTerminations, func(ids []string) error { return w.terminate(ctx, ids) })
	})
}

// terminate works round instances with EC2's termination protection. One of
// those makes EC2 spare the others in its zone, though not those elsewhere.
func (w *writer) terminate(ctx context.Context, ids []string) error {
	_, err := w.ec2().TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	if err == nil || len(ids) == 1 || asError(err).Code != "OperationNotPermitted" {
		return err
	}
	half := len(ids) / 2
	if err = worse(w.terminate(ctx, ids[:half]), w.terminate(ctx, ids[half:])); err != nil {
		return ambiguous(err)
	}
	return nil
}

func (w *writer) Stop(ctx context.Context, ids []string, permit cloud.Permit) error {
	return withPermit(ctx, permit, func(ctx context.Context) error {
		_, err := w.ec2().StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: ids})
		return bareError(err)
	})
}

func (w *writer) Start(ctx context.Context, ids []string) error {
	_, err := w.ec2().StartInstances(ctx, &ec2.StartInstancesInput{InstanceIds: ids})
	return bareError(err)
}

func (w *writer) SetSourceDestCheck(ctx context.Context, id string, on bool) error {
	value := &types.AttributeBooleanValue{Value: &on}
	_, err := w.ec2().ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &id, SourceDestCheck: value})
	return w.orPrimaryInterface(ctx, id, err, func(nic *string) error {
		_, err := w.ec2().ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: nic, SourceDestCheck: value})
		return err
	})
}

func (w *writer) SetSecurityGroups(ctx context.Context, id string, groups []string) error {
	if len(groups) == 0 {
		return cloud.Refusef("an instance needs at least one security group")
	}
	_, err := w.ec2().ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &id, Groups: groups})
	return w.orPrimaryInterface(ctx, id, err, func(nic *string) error {
		_, err := w.ec2().ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: nic, Groups: groups})
		return err
	})
}

// orPrimaryInterface follows up a call that went through an instance, which the IAM policy can limit to spotd's
// own. Only if that has several interfaces does EC2 refuse, and want the primary one named.
func (w *writer) orPrimaryInterface(ctx context.Context, id string, err error, call func(nic *string) error) error {
	if e := asError(err); e == nil || e.Code != "InvalidInstanceID" || e.Class == cloud.Busy {
		return bareError(err)
	}
	found, readErr := w.RawInstances(ctx, "instance-id", []string{id})
	if found[id] == nil || primaryInterface(found[id].Raw).NetworkInterfaceId == nil {
		return bareError(cmp.Or(readErr, err))
	}
	return bareError(call(primaryInterface(found[id].Raw).NetworkInterfaceId))
}

func (w *writer) SetCPUCredits(ctx context.Context, ids []string, credits spotdv1.CpuCredits) error {
	option := conv.Word[string](credits)
	if option == "" {
		return nil
	}
	return inChunks(ids, writeBatch, func(ids []string) error {
		return writeItems(ids, func(ids []string) (itemErr, err error) {
			out, err := w.ec2().ModifyInstanceCreditSpecification(ctx, &ec2.ModifyInstanceCreditSpecificationInput{
				InstanceCreditSpecifications: lists.Map(ids, func(id string) types.InstanceCreditSpecificationRequest {
					return types.InstanceCreditSpecificationRequest{InstanceId: &id, CpuCredits: &option}
				}),
			})
			for _, item := range conv.OrZero(out).UnsuccessfulInstanceCreditSpecifications {
				e := conv.OrZero(item.Error)
				itemErr = worse(itemErr, itemError("ModifyInstanceCreditSpecification", item.InstanceId, string(e.Code), e.Message))
			}
			return itemErr, err
		})
	})
}

func (w *writer) Tag(ctx context.Context, ids []string, set map[string]string, remove []string) error {
	return inChunksOfKnown(ids, writeBatch, func(ids []string) (err error) {
		// Removing comes first, to make room under the limit on tags. Without
		// keys it would remove them all.
		if len(remove) > 0 {
			keys := lists.Map(remove, func(key string) types.Tag { return types.Tag{Key: &key} })
			_, err = w.ec2().DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: keys})
		}
		if len(set) > 0 && err == nil {
			_, err = w.ec2().CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tagList(set)})
		}
		return err
	})
}

func (w *writer) DeleteTemplate(ctx context.Context, id string) error {
	_, err := w.ec2().DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &id})
	return bareError(err)
}

func (w *writer) DeleteTemplateVersions(ctx context.Context, id string, versions []int64) error {
	numbers := lists.Map(versions, func(v int64) string { return strconv.FormatInt(v, 10) })
	return ignoreNotFound(inChunksOfKnown(numbers, templatePageSize, func(numbers []string) error {
		out, err := w.ec2().DeleteLaunchTemplateVersions(ctx, &ec2.DeleteLaunchTemplateVersionsInput{LaunchTemplateId: &id, Versions: numbers})
		if isNoTemplate(err) { // so all its versions are gone
			return nil
		} else if err != nil {
			return err
		}
		for _, item := range out.UnsuccessfullyDeletedLaunchTemplateVersions {
			e := conv.OrZero(item.ResponseError)
			err = worse(err, classify("DeleteLaunchTemplateVersions", string(e.Code), aws.ToString(e.Message)))
		}
		return ignoreNotFound(err)
	}))
}
