package cost

import (
	"cmp"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Extremes returns the few pools that bound the cost of all that match some requirements, which may be hundreds.
// It leaves out those that EC2's price protection keeps a fleet from. By default, that is
// any whose Spot price is above the cheapest on-demand price.
func Extremes(matching []*statepb.Pool, requirements *spotdv1.InstanceRequirements, prices []*statepb.PoolPrice) []*statepb.Pool {
	type priced struct {
		pool           *statepb.Pool
		spot, onDemand Rate // in its cheapest zone
		peak           Rate // Spot, in its dearest zone
	}
	byHourly := func(a, b Rate) int { return cmp.Compare(a.Hourly, b.Hourly) }
	var all []priced
	byType := pricesByType(prices)
	for _, pool := range matching {
		if q := QuoteOf([]*statepb.Pool{pool}, byType[pool.InstanceType]); len(q.Spot) > 0 {
			all = append(all, priced{pool, q.Spot.Cheapest()[0], q.OnDemand.Cheapest()[0], slices.MaxFunc(q.Spot, byHourly)})
		}
	}
	if len(all) == 0 {
		return nil
	}
	cheapest := slices.MinFunc(all, func(a, b priced) int { return cmp.Compare(a.spot.PerUnit(), b.spot.PerUnit()) })
	cheapestOnDemand := slices.MinFunc(all, func(a, b priced) int { return cmp.Compare(a.onDemand.PerUnit(), b.onDemand.PerUnit()) })

	ceiling := max(cheapestOnDemand.onDemand.PerUnit(), cheapest.spot.PerUnit())
	if percent := requirements.SpotMaxPercentOverLowest; percent != nil {
		ceiling = cheapest.spot.PerUnit() * (1 + float64(*percent)/100)
	}
	allowed := lists.Filter(all, func(p priced) bool { return !Exceeds(p.spot.PerUnit(), ceiling) })
	dearest := slices.MaxFunc(allowed, func(a, b priced) int { return cmp.Compare(a.peak.PerUnit(), b.peak.PerUnit()) })
	// With weights, the last instance can overshoot the target by almost all of its own.
	dearestInstance := slices.MaxFunc(allowed, func(a, b priced) int { return byHourly(a.peak, b.peak) })

	extremes := []*statepb.Pool{cheapest.pool, cheapestOnDemand.pool, dearest.pool, dearestInstance.pool}
	return lists.Filter(matching, func(pool *statepb.Pool) bool { return slices.Contains(extremes, pool) })
}
