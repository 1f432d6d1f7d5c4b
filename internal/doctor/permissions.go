package doctor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/doctor/needs"
	"github.com/spotd-project/spotd/internal/lists"
)

// listingPatience leaves most of the stage's time to the trials, which can do without the listing.
const listingPatience = 3 * time.Second

// A featureUse is a feature with the requests that use it.
type featureUse struct {
	needs.Feature
	users []request
}

func featuresOf(requests []request) []featureUse {
	return lists.Map(needs.Features, func(f needs.Feature) featureUse {
		return featureUse{f, lists.Filter(requests, func(r request) bool { return f.UsedBy(needs.Request{SpotRequest: r.SpotRequest, Resolved: r.resolved}) })}
	})
}

func checkPermissions(ctx context.Context, s scope) (findings []*finding) {
	owned := ownedObjects(ctx, s)
	samples, features := map[string]cloud.Sample{}, featuresOf(s.requests)
	for _, feature := range features {
		sample := sampleOf(s, slices.Concat(feature.users, s.requests)[0], owned)
		for _, action := range feature.Actions {
			samples[action] = sample
		}
	}
	trials := s.probe.Try(ctx, samples)
	if refused := trials["ec2:DescribeInstances"].Err; refused.GetClass() == cloud.Credentials {
		f := found(problem, nil, "EC2 does not take the credentials in this region")
		f.AwsMessage = refused.Error()
		return []*finding{withFix(f, "if the region is not enabled: aws account enable-region --region-name "+s.region)}
	}

	for _, action := range slices.Sorted(maps.Keys(trials)) {
		if err := trials[action].Err; strings.HasPrefix(action, "ec2:") && err.BarsAccount() {
			findings = append(findings, barred(err))
			break
		}
	}

	// A launch was denied, with no template to try it with. If this looks like the shipped policy, the
	// denial is a problem; another policy may allow only template launches, so it is unknown.
	const launch = "ec2:RunInstances"
	looksLikeShippedPolicy := trials["ec2:GetInstanceTypesFromInstanceRequirements"].Result != cloud.Denied
	if trial := trials[launch]; trial.Result == cloud.DeniedWithoutTemplate && looksLikeShippedPolicy {
		trials[launch] = cloud.Trial{Result: cloud.Denied, Err: trial.Err}
	}

	byResult := map[cloud.TrialResult][]string{}
	for _, feature := range features {
		for _, action := range feature.Actions {
			byResult[trials[action].Result] = append(byResult[trials[action].Result], action)
		}
		if denied := lists.Filter(feature.Actions, func(action string) bool { return trials[action].Result == cloud.Denied }); len(denied) > 0 {
			findings = append(findings, denial(denied, trials[denied[0]].Err, feature))
		}
	}
	if actions := byResult[cloud.Allowed]; len(actions) > 0 {
		findings = append(findings, found(ok, lists.Distinct(actions), "allowed: %d of the actions in the shipped policy", len(actions)))
	}
	for _, why := range []struct {
		result cloud.TrialResult
		words  string
	}{
		{cloud.NeedsObject, "these can be tried only on an object that does not exist yet"},
		{cloud.Untestable, "AWS has no harmless way to try these"},
		{cloud.DeniedWithoutTemplate, "this is denied without a launch template, and there is none yet to try it with"},
		{cloud.Unclear, "AWS's answer does not settle these"},
	} {
		if actions := lists.Distinct(byResult[why.result]); len(actions) > 0 {
			f := found(unknown, actions, "%s: %s", why.words, list(actions))
			if err := trials[actions[0]].Err; why.result == cloud.DeniedWithoutTemplate {
				f.Fix = allow(err, statementsFor(actions...))
			} else if err != nil {
				f.AwsMessage = err.Error()
			}
			findings = append(findings, f)
		}
	}
	return findings
}

func denial(actions []string, words *cloud.Error, feature featureUse) *finding {
	f := found(warning, actions, "denied: %s; needed only for %s", list(actions), feature.Name)
	if len(feature.users) > 0 {
		f = found(problem, actions, "denied: %s; needed for %s", list(actions), feature.Name)
	}
	if slices.ContainsFunc(feature.users, func(r request) bool { return !r.isCore() }) {
		f.Message += " (" + users(feature.users) + ")"
	}
	f.AwsMessage = words.Error()
	return withFix(f, allow(words, statementsFor(actions...))...)
}

// ownedObjects returns what the region's requests have in EC2, as far as EC2 says in time.
func ownedObjects(ctx context.Context, s scope) []cloud.Tagged {
	if !slices.ContainsFunc(s.requests, func(r request) bool { return len(r.groups) > 0 }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listingPatience)
	defer cancel()
	tagged, _ := s.probe.Tagged(ctx, func(t cloud.Tagged) bool { return t.Owner == s.owner }) // The trials that lack an object say so.
	return tagged
}

// sampleOf gives a trial the tags that a request's calls carry, since a policy may ask for any of them.
func sampleOf(s scope, r request, owned []cloud.Tagged) cloud.Sample {
	const standIn = "doctor"
	sample := cloud.Sample{
		Resolved: r.resolved, Identity: s.identity,
		Tags:  lists.Merge(r.Spec.Tags, map[string]string{cloud.TagOwner: cmp.Or(s.owner, standIn), cloud.TagRequest: cmp.Or(r.Name, standIn), cloud.TagIntent: standIn}),
		Owned: slices.Concat(lists.Filter(owned, func(t cloud.Tagged) bool { return t.Request == r.Name }), owned),
	}
	if !r.isCore() {
		sample.Spec = r.Spec
	}
	return sample
}
