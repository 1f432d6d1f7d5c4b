package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/lists"
)

const (
	minHistoryInterval = 2 * time.Second
	maxHistoryInterval = 30 * time.Second
	historyRetention   = 48 * time.Hour
	// historyOverlap is read again each time, since records show late.
	historyOverlap = 5 * time.Minute
	// historyIdle is how long a fleet is remembered after its last read.
	historyIdle = time.Hour
)

// histories remembers how far the history of each troubled fleet has been read.
type histories struct {
	mu     sync.Mutex
	fleets map[string]history
}

// A history is how far one fleet's has been read, and what it has said.
type history struct {
	// The longer the fleet has been unchanged, the more rarely its history is read.
	fleet          fleetSnapshot
	unchangedSince time.Time
	readAt         time.Time
	// cursor is how far EC2 has written the history, which only a last page says.
	cursor time.Time

	log troubleLog
}

type fleetSnapshot struct {
	state          cloud.GroupState
	spot, onDemand int32
	fulfilled      float64
}

// read sets the Troubles of those fleets whose history is due and can be read.
func (hs *histories) read(ctx context.Context, a *api, fleets map[string]*Group) {
	// The rate limits may not have room for all, so those that have waited longest go first.
	_ = forEach(withinHistoryLimits(a, lists.Map(hs.due(fleets), func(g *Group) string { return g.ID })), func(id string) error {
		g := fleets[id]
		h := hs.get(g.ID)
		h.log = h.log.clone() // a sweep and a plan may read one fleet at once
		started := time.Now()
		err := h.update(ctx, a, g)
		if err == nil {
			g.Troubles, g.TroubleRead = h.log.standing(started), true
		}
		if err == nil || asError(err).Code != codeSkipped {
			h.readAt = started
			hs.set(g.ID, h)
		}
		return nil // history is optional
	})
}

// due returns the fleets to read now, those that have waited longest first.
func (hs *histories) due(fleets map[string]*Group) (due []*Group) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	now := time.Now()
	for id, g := range fleets {
		h, known := hs.fleets[id]
		if s := (fleetSnapshot{g.State, g.Targets.Spot, g.Targets.OnDemand, g.Fulfilled}); !known || s != h.fleet {
			h.fleet, h.unchangedSince = s, now
			conv.Put(&hs.fleets, id, h)
		}
		if now.Sub(h.readAt) >= min(max(now.Sub(h.unchangedSince)/4, minHistoryInterval), maxHistoryInterval) {
			due = append(due, g)
		}
	}
	if len(due) > 0 {
		maps.DeleteFunc(hs.fleets, func(id string, h history) bool {
			return fleets[id] == nil && now.Sub(h.readAt) > historyIdle && now.Sub(h.unchangedSince) > historyIdle
		})
	}
	slices.SortFunc(due, func(a, b *Group) int { return hs.fleets[a.ID].readAt.Compare(hs.fleets[b.ID].readAt) })
	return due
}

func (hs *histories) get(id string) history {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return hs.fleets[id]
}

func (hs *histories) set(id string, h history) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.fleets[id] = h
}

func (h *history) update(ctx context.Context, a *api, g *Group) error {
	start := time.Now().Add(-historyRetention)
	if resume := h.cursor.Add(-historyOverlap); resume.After(start) {
		start = resume
	}
	cursor, err := readHistory(ctx, a, g.ID, start, h.log.add)
	h.cursor = cmp.Or(cursor, h.cursor)
	return err
}

// withinHistoryLimits returns the first of some fleets whose histories the rate limits have room for now.
func withinHistoryLimits(a *api, fleets []string) []string {
	if len(fleets) == 0 {
		return nil
	}
	room := map[spotdv1.Kind]float64{
		spotdv1.Kind_KIND_EC2_FLEET:  a.limiter.bucket("DescribeFleetHistory").Tokens(),
		spotdv1.Kind_KIND_SPOT_FLEET: a.limiter.bucket("DescribeSpotFleetRequestHistory").Tokens(),
	}
	return lists.Filter(fleets, func(id string) bool {
		room[cloud.KindOf(id)]--
		return room[cloud.KindOf(id)] >= 0
	})
}

// readHistory visits a fleet's records from a time on, and returns how far EC2 has written them, if it says.
func readHistory(ctx context.Context, a *api, fleet string, start time.Time, visit func(at time.Time, eventType string, event types.EventInformation)) (cursor time.Time, err error) {
	start = start.Truncate(time.Second)
	if cloud.KindOf(fleet) == spotdv1.Kind_KIND_SPOT_FLEET {
		in := &ec2.DescribeSpotFleetRequestHistoryInput{SpotFleetRequestId: &fleet, StartTime: &start}
		err = pages(ctx, a.ec2().DescribeSpotFleetRequestHistory, in, func(out *ec2.DescribeSpotFleetRequestHistoryOutput) {
			for _, rec := range out.HistoryRecords {
				visit(aws.ToTime(rec.Timestamp), string(rec.EventType), conv.OrZero(rec.EventInformation))
			}
			cursor = aws.ToTime(out.LastEvaluatedTime)
		})
		return cursor, err
	}
	in := &ec2.DescribeFleetHistoryInput{FleetId: &fleet, StartTime: &start}
	err = pages(ctx, a.ec2().DescribeFleetHistory, in, func(out *ec2.DescribeFleetHistoryOutput) {
		for _, rec := range out.HistoryRecords {
			visit(aws.ToTime(rec.Timestamp), string(rec.EventType), conv.OrZero(rec.EventInformation))
		}
		cursor = aws.ToTime(out.LastEvaluatedTime)
	})
	return cursor, err
}
