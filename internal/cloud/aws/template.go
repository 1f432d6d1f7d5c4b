package aws

import (
	"cmp"
	"context"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

func (r *Region) DeleteTemplate(ctx context.Context, id string) error {
	_, err := r.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &id})
	return bareError(err)
}

func (r *Region) DeleteTemplateVersions(ctx context.Context, id string, versions []int64) error {
	numbers := conv.Map(versions, func(v int64) string { return strconv.FormatInt(v, 10) })
	return bareError(ignoreNotFound(inChunksOfKnown(numbers, templatePageSize, func(numbers []string) error {
		out, err := r.ec2.DeleteLaunchTemplateVersions(ctx, &ec2.DeleteLaunchTemplateVersionsInput{LaunchTemplateId: &id, Versions: numbers})
		if err != nil {
			if isNoTemplate(err) { // so all its versions are gone
				return nil
			}
			return err
		}
		for _, item := range out.UnsuccessfullyDeletedLaunchTemplateVersions {
			e := conv.OrZero(item.ResponseError)
			err = worse(err, classify("DeleteLaunchTemplateVersions", string(e.Code), aws.ToString(e.Message)))
		}
		return ignoreNotFound(err)
	})))
}

// isNoTemplate tells a missing template from a missing version of one.
func isNoTemplate(err error) bool {
	return err != nil && containsAny(asError(err).Code, "templateid.notfound")
}

func (r *Region) describeTemplates(ctx context.Context, in *ec2.DescribeLaunchTemplatesInput, each func(types.LaunchTemplate)) error {
	return pages(ctx, r.ec2.DescribeLaunchTemplates, in, &in.NextToken, func(out *ec2.DescribeLaunchTemplatesOutput) *string {
		for _, t := range out.LaunchTemplates {
			each(t)
		}
		return out.NextToken
	})
}

func (r *Region) describeVersions(ctx context.Context, in *ec2.DescribeLaunchTemplateVersionsInput, each func(types.LaunchTemplateVersion)) error {
	return pages(ctx, r.ec2.DescribeLaunchTemplateVersions, in, &in.NextToken, func(out *ec2.DescribeLaunchTemplateVersionsOutput) *string {
		for _, v := range out.LaunchTemplateVersions {
			each(v)
		}
		return out.NextToken
	})
}

// RawTemplateVersion returns nil if there is no such template or version.
func (r *Region) RawTemplateVersion(ctx context.Context, name spec.TemplateName) (version *types.LaunchTemplateVersion, err error) {
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: conv.OrNil(name.ID), Versions: []string{cmp.Or(name.Version, "$Default")}}
	if name.ID == "" {
		in.LaunchTemplateName = &name.Name
	}
	err = r.describeVersions(ctx, in, func(v types.LaunchTemplateVersion) { version = &v })
	return version, bareError(ignoreNotFound(err))
}

// templateIDs returns the ids of the named templates that exist.
func (r *Region) templateIDs(ctx context.Context, names []string) (map[string]string, error) {
	return lookup(ctx, &r.caches.templateIDs, shortTTL, names, func(names []string, found func(string, string)) error {
		return r.describeTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: names}, func(t types.LaunchTemplate) {
			found(aws.ToString(t.LaunchTemplateName), aws.ToString(t.LaunchTemplateId))
		})
	})
}

// A templateVersion is a version as EC2 spells it: a number or an alias.
type templateVersion struct {
	id, version string
}

func versionOf(ref *statepb.TemplateRef) templateVersion {
	return templateVersion{ref.GetId(), strconv.FormatInt(ref.GetVersion(), 10)}
}

func (t templateVersion) ref() *statepb.TemplateRef {
	number, _ := strconv.ParseInt(t.version, 10, 64) // 0 for an alias
	return &statepb.TemplateRef{Id: t.id, Version: number}
}
