package aws

import (
	"context"
	"iter"
	"sync"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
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
	observations := make([]cloud.Observation, len(queries))
	r.read(ctx, queries, func(i int, o cloud.Observation) { observations[i] = o })
	return observations
}

func (r *reader) Poll(ctx context.Context, queries []cloud.Query, each func(int, cloud.Observation)) {
	r.read(newPoll(ctx), queries, each)
}

func (r *reader) Follow(ctx context.Context, queries []cloud.Query, each func(int, cloud.Observation)) (next time.Time) {
	started := time.Now()
	return r.read(newPoll(ctx), queries, each).chargeToFollowing(started)
}

func (r *reader) RestInterval() time.Duration { return r.pace.restInterval() }

func (r *reader) read(ctx context.Context, queries []cloud.Query, each func(int, cloud.Observation)) *callCounts {
	var cost callCounts
	counted := context.WithValue(ctx, callCountsKey{}, &cost)
	s := &batchRead{reader: r, at: time.Now(), groups: map[string]*Group{}, failed: map[string]*cloud.Error{}}
	s.search = r.search(counted, queries)
	s.allChecks = sync.OnceValues(func() (map[string]statepb.Checks, error) { return r.allStatusChecks(counted) })
	queries = lists.Map(queries, s.search.widen)
	ids := groupsOf(queries)

	var warnings sync.WaitGroup
	warnings.Go(func() { s.readWarnings(counted, ids) })
	defer warnings.Wait()
	s.readGroups(counted, ids)

	answered := 0
	for queries := range inParts(queries) {
		part := &partRead{batchRead: s, queries: queries, instances: map[string]*cloud.Instance{}}
		var volumeTags sync.WaitGroup
		volumeTags.Go(func() { part.readVolumeTags(ctx) })
		part.readInstances(counted)
		observations := part.observations()
		part.addDetails(ctx, counted, observations)
		volumeTags.Wait()
		warnings.Wait()
		part.markWarned()
		for i, o := range observations {
			if o.Err == nil && len(queries[i].VolumeTags) > 0 {
				o.VolumeTags, o.VolumeTagsErr = part.volumeTags, asError(part.volumeTagsErr)
			}
			each(answered, o)
			answered++
		}
	}
	r.pace.record(&cost)
	return &cost
}

// partSize is about how many instances a read holds at once. A smaller part would cost more calls, since each ends in some short pages.
const partSize = 12_000

// inParts yields runs of queries that have about partSize instances between them.
func inParts(queries []cloud.Query) iter.Seq[[]cloud.Query] {
	return func(yield func([]cloud.Query) bool) {
		start, size := 0, 0
		for i, q := range queries {
			if size += q.Size; size >= partSize || i == len(queries)-1 {
				if !yield(queries[start : i+1]) {
					return
				}
				start, size = i+1, 0
			}
		}
	}
}

// groupsOf returns the ids of the groups that some queries name, by kind.
func groupsOf(queries []cloud.Query) map[spotdv1.Kind][]string {
	var ids []string
	for _, q := range queries {
		ids = append(ids, q.Groups...)
	}
	return byKind(ids)
}
