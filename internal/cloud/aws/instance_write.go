package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// writeBatch is half of what EC2 allows.
const writeBatch = 500

func (r *Region) Terminate(ctx context.Context, ids []string, permit cloud.Permit) error {
	return withPermit(ctx, permit, func(ctx context.Context) error {
		return inChunksOfKnown(ids, cloud.MaxTerminations, func(ids []string) error { return r.terminate(ctx, ids) })
	})
}

// terminate works round instances with EC2's termination protection. One of
// those makes EC2 spare the others in its zone, though not those elsewhere.
func (r *Region) terminate(ctx context.Context, ids []string) error {
	_, err := r.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	if err == nil || len(ids) == 1 || asError(err).Code != "OperationNotPermitted" {
		return err
	}
	half := len(ids) / 2
	if err = worse(r.terminate(ctx, ids[:half]), r.terminate(ctx, ids[half:])); err != nil {
		return ambiguous(err)
	}
	return nil
}

func (r *Region) SetSourceDestCheck(ctx context.Context, id string, on bool) error {
	_, err := r.ec2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &id, SourceDestCheck: &types.AttributeBooleanValue{Value: &on}})
	return bareError(err)
}

func (r *Region) SetCPUCredits(ctx context.Context, ids []string, credits spotdv1.CpuCredits) error {
	option := conv.Word[string](credits)
	if option == "" {
		return nil
	}
	return bareError(inChunks(ids, writeBatch, func(ids []string) error {
		return writeItems(ids, func(ids []string) (itemErr, err error) {
			out, err := r.ec2.ModifyInstanceCreditSpecification(ctx, &ec2.ModifyInstanceCreditSpecificationInput{
				InstanceCreditSpecifications: conv.Map(ids, func(id string) types.InstanceCreditSpecificationRequest {
					return types.InstanceCreditSpecificationRequest{InstanceId: &id, CpuCredits: &option}
				}),
			})
			for _, item := range conv.OrZero(out).UnsuccessfulInstanceCreditSpecifications {
				e := conv.OrZero(item.Error)
				itemErr = worse(itemErr, itemError("ModifyInstanceCreditSpecification", item.InstanceId, string(e.Code), e.Message))
			}
			return itemErr, err
		})
	}))
}
