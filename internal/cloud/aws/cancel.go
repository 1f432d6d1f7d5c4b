package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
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

// cancelLive tells a refusal to cancel twice from a real one by the groups'
// states: the code is the same, and a wrong guess would leak a fleet.
func (r *Region) cancelLive(ctx context.Context, kind spotdv1.Kind, ids []string) error {
	var inside error
	err := sift(ids, func(ids []string) error {
		failures, err := r.cancel(ctx, kind, ids)
		inside = worse(inside, failures)
		return err
	})
	if err = worse(err, inside); err == nil || asError(err).Class != cloud.Busy && asError(err).Class != cloud.Refused {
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
func (r *Region) cancel(ctx context.Context, kind spotdv1.Kind, ids []string) (inside, err error) {
	switch kind {
	case spotdv1.Kind_KIND_SPOT_INSTANCE:
		_, err = r.ec2.CancelSpotInstanceRequests(ctx, &ec2.CancelSpotInstanceRequestsInput{SpotInstanceRequestIds: ids})
		return nil, err
	case spotdv1.Kind_KIND_SPOT_FLEET:
		out, err := r.ec2.CancelSpotFleetRequests(ctx, &ec2.CancelSpotFleetRequestsInput{SpotFleetRequestIds: ids, TerminateInstances: new(false)})
		for _, item := range conv.OrZero(out).UnsuccessfulFleetRequests {
			e := conv.OrZero(item.Error)
			inside = worse(inside, itemError("CancelSpotFleetRequests", item.SpotFleetRequestId, string(e.Code), e.Message))
		}
		return inside, err
	}
	out, err := r.ec2.DeleteFleets(ctx, &ec2.DeleteFleetsInput{FleetIds: ids, TerminateInstances: new(false)})
	for _, item := range conv.OrZero(out).UnsuccessfulFleetDeletions {
		e := conv.OrZero(item.Error)
		inside = worse(inside, itemError("DeleteFleets", item.FleetId, string(e.Code), e.Message))
	}
	return inside, err
}

// itemError is the failure of one id inside a successful reply.
func itemError(action string, id *string, code string, message *string) *cloud.Error {
	err := classify(action, code, aws.ToString(id)+": "+aws.ToString(message))
	if err.Class == cloud.NotFound {
		err.Unknown = []string{aws.ToString(id)}
	}
	return err
}
