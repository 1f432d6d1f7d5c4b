package aws

import (
	"context"
	"sync"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
)

// A reader observes the groups and instances of a region.
type reader struct {
	*api
	catalog   *catalog
	prices    *prices
	groups    *groupReader
	targets   *targetGroups
	histories histories
	pace      pace
}

func (r *reader) Read(ctx context.Context, queries []cloud.Query) []cloud.Observation {
	observations, _ := r.read(ctx, queries)
	return observations
}

func (r *reader) Follow(ctx context.Context, queries []cloud.Query) (observations []cloud.Observation, next time.Time) {
	started := time.Now()
	observations, cost := r.read(ctx, queries)
	return observations, cost.chargeToFollowing(started)
}

func (r *reader) RestInterval() time.Duration { return r.pace.restInterval() }

func (r *reader) read(ctx context.Context, queries []cloud.Query) ([]cloud.Observation, *callCounts) {
	var cost callCounts
	counted := context.WithValue(ctx, callCountsKey{}, &cost)
	at := time.Now()
	search := r.search(counted, queries)
	queries = lists.Map(queries, search.widen)

	var refs []string
	for _, q := range queries {
		refs = append(refs, q.Groups...)
	}
	s := &batchRead{
		reader: r, queries: queries, at: at, ids: byKind(refs), search: search,
		groups: map[string]*Group{}, instances: map[string]*cloud.Instance{}, failed: map[string]*cloud.Error{},
	}

	var warnings sync.WaitGroup
	warnings.Go(func() { s.readWarnings(counted) })
	s.readGroups(counted)
	s.readInstances(counted)
	observations := s.observations()
	s.addDetails(ctx, counted, observations)
	warnings.Wait()
	s.markWarned()

	r.pace.record(&cost)
	return observations, &cost
}
