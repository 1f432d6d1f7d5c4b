package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// owners names the request behind the id of each group, instance and launch
// template, and behind the token of each call whose result is not yet known.
type owners map[string]string

func (o owners) add(records iter.Seq[*state.Record]) {
	for r := range records {
		name := r.Name()
		for _, g := range r.Progress.Groups {
			o[g.Public.Id] = name
		}
		for _, m := range r.Members {
			o[m.Instance.Id] = name
		}
		for _, intent := range r.Progress.Intents {
			o[intent.Token] = name
		}
		if id := r.Progress.TemplateId; id != "" {
			o[id] = name
		}
	}
}

func (o owners) of(id, intent string) string { return cmp.Or(o[id], o[intent]) }

func (s *Service) ListStrays(ctx context.Context, in *spotdv1.ListStraysRequest) (*spotdv1.ListStraysResponse, error) {
	if _, err := s.region(ctx, in.Region); err != nil {
		return nil, err
	}
	strays, err := s.findStrays(ctx, in.Region)
	return &spotdv1.ListStraysResponse{Strays: strays}, err
}

// ReportStrays logs, and tells watchers, if EC2 holds strays. Call it at the
// start of a term as leader. Failures are only logged.
func (s *Service) ReportStrays(ctx context.Context) {
	strays, err := s.findStrays(ctx, "")
	if len(strays) > 0 {
		ids := make([]string, len(strays))
		for i, stray := range strays {
			if ids[i] = stray.Id; isOrphanedGroup(stray) {
				s.orphaned.Store(stray.Request, true)
			}
		}
		message := fmt.Sprintf("no request here owns %s, despite spotd's tags; spotd leaves strays alone, so adopt or remove them", firstFew(ids))
		s.log.WarnContext(ctx, message, "strays", len(strays))
		err = errors.Join(err, s.store.Update(ctx, func(tx *state.Tx) error {
			tx.Emit(&spotdv1.Event{Type: spotdv1.EventType_EVENT_TYPE_STRAYS_FOUND, Message: message})
			return nil
		}))
	}
	if err != nil && ctx.Err() == nil {
		s.log.WarnContext(ctx, "cannot report strays", "error", err)
	}
}

func isOrphanedGroup(stray *spotdv1.Stray) bool {
	return !stray.Foreign && cloud.KindOf(stray.Id) != spotdv1.Kind_KIND_UNSPECIFIED
}

// checkOrphans refuses to create a request again while what it had before a restore still runs.
func (b *batch) checkOrphans(ctx context.Context) error {
	return b.eachRegion(func(e *edit) bool {
		_, orphaned := b.orphaned.Load(e.name)
		return orphaned && e.stored == nil && e.adoption == nil
	}, func(_ *aws.Region, edits []*edit) error {
		strays, err := b.findStrays(ctx, edits[0].region())
		for _, e := range edits {
			if i := slices.IndexFunc(strays, func(s *spotdv1.Stray) bool { return isOrphanedGroup(s) && s.Request == e.name }); i >= 0 {
				e.faults = append(e.faults, spec.Fault{Path: "name", Message: fmt.Sprintf(
					"%s still runs for an earlier %s that the state has lost, so this would launch it twice; list its strays under adopt, or remove them", strays[i].Id, e.name)})
			}
		}
		return err
	})
}

// findStrays searches one region, or with none, all that are in use. If one
// fails, it still returns the strays of the others.
func (s *Service) findStrays(ctx context.Context, only string) ([]*spotdv1.Stray, error) {
	before, _ := s.snapshot(ctx)
	regions := []string{cmp.Or(only, s.cloud.DefaultRegion())}
	if only == "" {
		for _, r := range before {
			regions = append(regions, specOf(r).GetRegion())
		}
	}
	regions = sortedSet(regions)
	found := make([][]*spotdv1.Stray, len(regions))
	err := concurrently(regions, func(name string) (err error) {
		if found[slices.Index(regions, name)], err = s.straysIn(ctx, name, before); err != nil {
			return fmt.Errorf("cannot search %s for strays: %w", name, err)
		}
		return nil
	})
	return slices.Concat(found...), err
}

func (s *Service) straysIn(ctx context.Context, name string, before []*state.Record) ([]*spotdv1.Stray, error) {
	region := s.cloud.Region(name)
	tagged, err := region.Tagged(ctx)
	if err != nil {
		return nil, err
	}
	// What was made during the search is in the records after it, and what was
	// removed during it, in those before.
	after, _ := s.snapshot(ctx)
	owners := owners{}
	owners.add(slices.Values(slices.Concat(before, after)))
	for _, t := range tagged {
		owners[t.ID] = owners.of(t.ID, t.Intent)
	}
	tagged = slices.DeleteFunc(slices.Clone(tagged), func(t cloud.Tagged) bool { return owners[t.ID] != "" || owners[t.Group] != "" })

	released, err := releasedGroups(ctx, region, tagged)
	if err != nil {
		return nil, err
	}
	var strays []*spotdv1.Stray
	for _, t := range tagged {
		if !released[t.Group] {
			strays = append(strays, &spotdv1.Stray{Id: t.ID, Region: name, State: t.State, Request: t.Request, Foreign: t.Owner != s.store.ID()})
		}
	}
	return strays, nil
}

// releasedGroups finds the instances' groups that live on without spotd's tags.
// The template of such a fleet goes on tagging what it launches.
func releasedGroups(ctx context.Context, region cloud.Reader, tagged []cloud.Tagged) (map[string]bool, error) {
	var ids []string
	for _, t := range tagged {
		if t.Group != "" {
			ids = append(ids, t.Group)
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	var query cloud.Query
	for _, id := range sortedSet(ids) {
		query.Groups = append(query.Groups, cloud.GroupRef{ID: id, Kind: cloud.KindOf(id)})
	}
	observed := region.Read(ctx, []cloud.Query{query})[0]
	if observed.Err != nil {
		return nil, observed.Err
	}
	released := map[string]bool{}
	for id, g := range observed.Groups {
		released[id] = !g.Ended() && g.Tags[cloud.TagOwner] == ""
	}
	return released, nil
}
