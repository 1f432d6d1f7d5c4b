package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

func (r *Region) Cancel(ctx context.Context, groups []cloud.GroupRef, permit cloud.Permit) error {
	ids := byKind(groups)
	return withPermit(ctx, permit, func(ctx context.Context) error {
		return forEach(slices.Collect(maps.Keys(ids)), func(kind spotdv1.Kind) error {
			return inChunks(ids[kind], cloud.MaxCancellations, func(ids []string) error { return r.cancelLive(ctx, kind, ids) })
		})
	})
}

// cancelLive cancels the groups that have not ended. EC2 refuses a second cancel
// with the same code as any other, and a wrong guess would leak a fleet, so after
// a refusal it reads their states.
func (r *Region) cancelLive(ctx context.Context, kind spotdv1.Kind, ids []string) error {
	err := writeItems(ids, func(ids []string) (itemErr, err error) { return r.cancel(ctx, kind, ids) })
	if err == nil || asError(err).Class != cloud.Busy && asError(err).Class != cloud.Refused {
		return err
	}
	groups, readErr := r.readGroups(ctx, kind, ids)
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
	return r.cancelLive(ctx, kind, live)
}

// cancel returns the worst failure inside the reply apart from that of the call.
func (r *Region) cancel(ctx context.Context, kind spotdv1.Kind, ids []string) (itemErr, err error) {
	switch kind {
	case spotdv1.Kind_KIND_SPOT_INSTANCE:
		_, err = r.ec2.CancelSpotInstanceRequests(ctx, &ec2.CancelSpotInstanceRequestsInput{SpotInstanceRequestIds: ids})
		return nil, err
	case spotdv1.Kind_KIND_SPOT_FLEET:
		out, err := r.ec2.CancelSpotFleetRequests(ctx, &ec2.CancelSpotFleetRequestsInput{SpotFleetRequestIds: ids, TerminateInstances: new(false)})
		for _, item := range conv.OrZero(out).UnsuccessfulFleetRequests {
			e := conv.OrZero(item.Error)
			itemErr = worse(itemErr, itemError("CancelSpotFleetRequests", item.SpotFleetRequestId, string(e.Code), e.Message))
		}
		return itemErr, err
	}
	out, err := r.ec2.DeleteFleets(ctx, &ec2.DeleteFleetsInput{FleetIds: ids, TerminateInstances: new(false)})
	for _, item := range conv.OrZero(out).UnsuccessfulFleetDeletions {
		e := conv.OrZero(item.Error)
		itemErr = worse(itemErr, itemError("DeleteFleets", item.FleetId, string(e.Code), e.Message))
	}
	return itemErr, err
}
