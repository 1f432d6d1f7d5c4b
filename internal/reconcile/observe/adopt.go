package observe

import (
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Adopt makes a new request own the objects that were inspected. Its spec must
// describe them: their instances count as its first revision, and nothing but
// tags is sent to them until it is revised.
func Adopt(d *record.Draft, found *cloud.Inspection) {
	d.Progress.TemplateId, d.Progress.Rollout.Good = found.OwnedTemplate, d.Active.Revision
	d.Progress.Target.SentGeneration = d.Desired.CapacityGeneration
	observed := &cloud.Observation{At: d.Now, Groups: map[string]*cloud.Group{}, Instances: map[string]*cloud.Instance{}}
	instanceOf := map[string]*cloud.Instance{}
	for _, instance := range found.Instances {
		observed.Instances[instance.ID], instanceOf[instance.Group] = instance, instance
	}
	for _, seen := range found.Groups {
		observed.Groups[seen.ID] = seen
		pools := d.Active.Allowed.List
		if found.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
			pools = []*statepb.Pool{likeliestPool(d, instanceOf[seen.ID])}
		}
		overrides := lists.Map(pools, func(pool *statepb.Pool) *statepb.Override { return &statepb.Override{Pool: pool} })
		stored := &statepb.Group{
			Public:           &spotdv1.Group{Id: seen.ID, Kind: found.Kind},
			Shape:            d.Active.Shape,
			Config:           &statepb.Config{Targets: seen.Targets, Overrides: overrides},
			Tagging:          &statepb.Tagging{Epoch: d.TagEpoch(), Lacking: true, Extra: d.FleetTags().Extra},
			Adopted:          true,
			AdoptedOverrides: seen.Overrides,
			AdoptedTemplates: found.Templates,
			Inline:           found.Inline,
			CapacityPerUnit:  found.CapacityPerUnit,
		}
		if g := (&record.Group{Group: stored}); g.UnitSize() > 1 {
			stored.Config.Targets = d.Active.Targets()
			stored.AdoptedOverrides = g.UnitSize().WeightsFromEC2(seen.Overrides)
		}
		d.AddGroup(stored, "adopted")
	}
	Apply(d, News{Observed: observed})
}
