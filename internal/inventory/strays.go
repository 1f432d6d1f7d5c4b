package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/state"
)

// Owners names the request behind the id of each group, instance, persistent volume and
// launch template, and behind the token of each call whose result is not yet known.
type Owners map[string]string

// OwnersOf indexes what records own.
func OwnersOf(records iter.Seq[*state.Record]) Owners {
	o := Owners{}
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
		for _, slot := range r.Progress.Storage.GetSlots() {
			for _, v := range slot.Volumes {
				o[v.Id] = name
			}
		}
		if id := r.Progress.TemplateId; id != "" {
			o[id] = name
		}
	}
	return o
}

// Of returns the owner of an object, given its id and its intent tag, or "".
func (o Owners) Of(id, intent string) string { return cmp.Or(o[id], o[intent]) }

// has reports whether an object, or the group of an instance, has an owner.
func (o Owners) has(t cloud.Tagged) bool { return o[t.ID] != "" || o[t.Group] != "" }

// ReportStrays logs, and tells watchers, if EC2 holds strays that point to lost
// state. Call it at the start of a term as leader. Failures are only logged.
func (inv *Inventory) ReportStrays(ctx context.Context) {
	strays, err := inv.strays(ctx, "")
	strays = slices.DeleteFunc(strays, func(s *spotdv1.Stray) bool { return isVolume(s.Id) })
	if len(strays) > 0 {
		ids := make([]string, len(strays))
		for i, stray := range strays {
			if ids[i] = stray.Id; isOrphanedGroup(stray) {
				inv.orphaned.Store(stray.Request, true)
			}
		}
		message := fmt.Sprintf("no request here owns %s, despite spotd's tags; spotd leaves strays alone, so adopt or remove them", refusal.FirstFew(ids))
		inv.Log.WarnContext(ctx, message, "strays", len(strays))
		err = errors.Join(err, inv.Store.Update(ctx, func(tx *state.Tx) error {
			tx.Emit(&spotdv1.Event{Type: spotdv1.EventType_EVENT_TYPE_STRAYS_FOUND, Message: message})
			return nil
		}))
	}
	if err != nil && ctx.Err() == nil {
		inv.Log.WarnContext(ctx, "cannot report strays", "error", err)
	}
}

func isOrphanedGroup(stray *spotdv1.Stray) bool {
	return !stray.Foreign && cloud.KindOf(stray.Id) != spotdv1.Kind_KIND_UNSPECIFIED
}

// isVolume reports whether a tagged object is a volume, which is listed only while no instance has it.
func isVolume(id string) bool { return strings.HasPrefix(id, "vol-") }

// Orphans returns, by name, a group that still runs for each of these requests
// although the store has forgotten it. It reads EC2 only if ReportStrays saw one.
func (inv *Inventory) Orphans(ctx context.Context, region string, names []string) (map[string]string, error) {
	if !slices.ContainsFunc(names, func(name string) bool { _, seen := inv.orphaned.Load(name); return seen }) {
		return nil, nil
	}
	strays, err := inv.strays(ctx, region)
	groups := map[string]string{}
	for _, stray := range slices.Backward(strays) {
		if isOrphanedGroup(stray) {
			groups[stray.Request] = stray.Id
		}
	}
	return groups, err
}

// ListStrays lists what has spotd's tags, and belongs to no request here.
func (inv *Inventory) ListStrays(ctx context.Context, in *spotdv1.ListStraysRequest) (*spotdv1.ListStraysResponse, error) {
	strays, err := inv.strays(ctx, in.Region)
	return &spotdv1.ListStraysResponse{Strays: strays}, err
}

// strays searches one region, or with none, all that are in use. If one fails,
// it still returns the strays of the others.
func (inv *Inventory) strays(ctx context.Context, only string) ([]*spotdv1.Stray, error) {
	inv.Store.CatchUp(ctx)
	records, _ := inv.Store.Snapshot()
	ownedBefore := OwnersOf(slices.Values(records))
	regions := []string{cmp.Or(only, inv.Account.DefaultRegion())}
	if only == "" {
		for _, r := range records {
			regions = append(regions, r.Desired.Request.Spec.GetRegion())
		}
	}
	regions = lists.Distinct(regions)
	found := make([][]*spotdv1.Stray, len(regions))
	err := refusal.Concurrently(regions, func(name string) (err error) {
		if found[slices.Index(regions, name)], err = inv.straysIn(ctx, name, ownedBefore); err != nil {
			return fmt.Errorf("cannot search %s for strays: %w", name, err)
		}
		return nil
	})
	return slices.Concat(found...), err
}

func (inv *Inventory) straysIn(ctx context.Context, name string, ownedBefore Owners) ([]*spotdv1.Stray, error) {
	region := inv.Account.Region(name)
	// Our own instances can be 100,000, so they are dropped as they are listed.
	tagged, err := region.Tagged(ctx, func(t cloud.Tagged) bool { return !ownedBefore.has(t) })
	if err != nil || len(tagged) == 0 {
		return nil, err
	}
	// What was made during the search is in the records after it.
	inv.Store.CatchUp(ctx)
	records, _ := inv.Store.Snapshot()
	owners := OwnersOf(slices.Values(records))
	for _, t := range tagged { // A group may be known only by its intent, and its instances only by the group.
		owners[t.ID] = cmp.Or(owners.Of(t.ID, t.Intent), ownedBefore[t.Intent])
	}
	tagged = slices.DeleteFunc(tagged, owners.has)

	released, err := releasedGroups(ctx, region, tagged)
	if err != nil {
		return nil, err
	}
	var strays []*spotdv1.Stray
	for _, t := range tagged {
		if isVolume(t.ID) || !released[t.Group] {
			strays = append(strays, &spotdv1.Stray{Id: t.ID, Region: name, State: t.State, Request: t.Request, Foreign: t.Owner != inv.Store.ID()})
		}
	}
	return strays, nil
}

// releasedGroups finds the instances' groups that live on without spotd's tags.
// A fleet whose template could not be changed at its release goes on tagging what it launches.
func releasedGroups(ctx context.Context, region cloud.Reader, tagged []cloud.Tagged) (map[string]bool, error) {
	ids := slices.DeleteFunc(lists.Map(tagged, func(t cloud.Tagged) string { return t.Group }), func(id string) bool { return id == "" })
	observed := region.Read(ctx, []cloud.Query{{Groups: lists.Distinct(ids)}})[0]
	if observed.Err != nil {
		return nil, observed.Err
	}
	released := map[string]bool{}
	for id, g := range observed.Groups {
		released[id] = !g.Ended() && g.Tags[cloud.TagOwner] == ""
	}
	return released, nil
}
