package spec

import (
	"cmp"
	"maps"
	"math/big"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// HasAmbiguousPrice reports whether a spec gives a max_price to a fleet in which
// EC2 would count vCPUs or memory by itself. AWS does not say whether the price is
// then that of an instance or of one unit. With named types and weights it does,
// so Resolve names the types that match, if the catalog has them.
func HasAmbiguousPrice(s *spotdv1.Spec) bool {
	return countsResources(s) && slices.ContainsFunc(entriesOf(s), func(e entry) bool { return e.InstanceRequirements != nil && e.GetMaxPrice() != "" })
}

// LeavesPriceToEC2 reports whether a spec with an ambiguous price was resolved without naming its types.
func LeavesPriceToEC2(s *spotdv1.Spec, pools []*statepb.Pool) bool {
	return len(pools) > 0 && pools[0].Weight == nil && HasAmbiguousPrice(s)
}

// AddMatches asks for the types that match a spec's requirements, if its price is ambiguous.
func (n *Needs) AddMatches(s *spotdv1.Spec) {
	if !HasAmbiguousPrice(s) {
		return
	}
	for _, e := range entriesOf(s) {
		n.AddMatch(e.InstanceRequirements)
	}
}

// AddMatch asks for the types that match some requirements.
func (n *Needs) AddMatch(requirements *spotdv1.InstanceRequirements) {
	if n.Matches == nil {
		n.Matches = map[string]*spotdv1.InstanceRequirements{}
	}
	n.Matches[fingerprint(requirements)] = requirements
}

// MatchingPools returns a pool for each type that EC2 may choose in a pool with requirements, for an image.
func (c *Catalog) MatchingPools(s *spotdv1.Spec, pool *statepb.Pool, requirements *spotdv1.InstanceRequirements, image Image) (pools []*statepb.Pool) {
	for _, name := range c.Matches[fingerprint(requirements)] {
		if t := c.InstanceTypes[name]; slices.Contains(t.Architectures, image.Architecture) {
			match := &statepb.Pool{InstanceType: name, Zone: pool.Zone, MaxPrice: pool.MaxPrice}
			if pools = append(pools, match); countsResources(s) {
				match.Weight = resourcesOf(s, t)
			}
		}
	}
	return pools
}

// WithoutMatches returns a catalog with which Resolve leaves requirements to EC2.
func (c *Catalog) WithoutMatches() *Catalog {
	other := *c
	other.Matches = nil
	return &other
}

// nameTypes replaces an entry's requirements with the types that match them and can
// run in all its places. Where a fleet cannot take them all, it keeps the smallest,
// which are the likeliest to be under the price.
func (r *resolver) nameTypes(e entry, image Image, places []place) entry {
	needs, path := e.InstanceRequirements, e.at("instance_requirements")
	if needs.SpotMaxPercentOverLowest != nil || needs.OnDemandMaxPercentOverLowest != nil {
		r.addf(path, "a percentage over the lowest price cannot be used with both max_price and capacity_unit %s, since spotd then names the types itself; remove one of them", nameOf(r.s.CapacityUnit))
	}
	var candidates []*statepb.Pool
	for _, name := range r.c.Matches[fingerprint(needs)] {
		t := r.c.InstanceTypes[name]
		lacking := func(at place) bool {
			zone := cmp.Or(at.zone, r.templateZone())
			return zone != "" && !slices.Contains(t.Zones, zone)
		}
		takesCredits := t.Burstable || e.Launch.CpuCredits == spotdv1.CpuCredits_CPU_CREDITS_UNSPECIFIED
		fits := slices.Contains(t.Architectures, image.Architecture) && (!t.CannotHibernate || !hibernates(r.s))
		if image.ID == "" { // Of an image that is gone, only the request's pools tell what it runs on.
			fits = slices.ContainsFunc(r.earlier.GetPools(), func(p *statepb.Pool) bool { return p.InstanceType == name })
		}
		if fits && takesCredits && t.takes(e.Launch.CpuOptions) && !slices.ContainsFunc(places, lacking) {
			candidates = append(candidates, &statepb.Pool{InstanceType: name, Weight: resourcesOf(r.s, t), MaxPrice: e.GetMaxPrice()})
		}
	}
	slices.SortFunc(candidates, func(a, b *statepb.Pool) int {
		return cmp.Or(cmp.Compare(a.GetWeight(), b.GetWeight()), cmp.Compare(a.InstanceType, b.InstanceType))
	})
	var chosen []*statepb.Pool
	for _, candidate := range candidates {
		if more := append(chosen, candidate); len(more)*countPools(r.s) <= MaxPools && r.largestUnitSize(more).Suits(more) { //nolint:gocritic // kept only if it suits
			chosen = more
		}
	}
	if len(chosen) == 0 && image.ID != "" {
		r.addf(path, "no instance type matches that fits image %s, is offered in each zone, and leaves a max_price of 0.001 for one unit; widen the requirements, or raise max_price", image.ID)
	}
	e.InstanceRequirements, e.InstanceTypes = nil, lists.Map(chosen, (*statepb.Pool).GetInstanceType)
	return e
}

// resourcesOf returns what an instance counts as where capacity is in vCPUs or in memory.
// CPU options change nothing, so that a type counts the same whether it is named or EC2 chooses it.
func resourcesOf(s *spotdv1.Spec, t InstanceType) *float64 {
	if s.CapacityUnit == spotdv1.CapacityUnit_CAPACITY_UNIT_VCPU {
		return new(float64(t.VCPUs))
	}
	return new(float64(t.MemoryMiB))
}

func (r *resolver) largestUnitSize(pools []*statepb.Pool) UnitSize {
	if WeighsInMiB(r.s, pools) {
		return LargestUnitSize(pools)
	}
	return 1
}

// checkUnitPrices applies EC2's lowest price to the price that it is given, which is for one unit.
func (r *resolver) checkUnitPrices() {
	pools := lists.Map(slices.Collect(maps.Values(r.pools)), func(p pool) *statepb.Pool { return p.Pool })
	size := r.largestUnitSize(pools)
	for _, key := range r.sortedKeys() {
		p := r.pools[key]
		if units := p.GetWeight() / float64(size.factor()); isBelowLowestPrice(p.MaxPrice, units) {
			r.addf(p.entry.at("max_price"), "max_price %s at weight %v is below EC2's lowest price of 0.001 for one unit; use %s or more, or remove it",
				p.MaxPrice, p.GetWeight(), lowestPriceOf(units).FloatString(3))
		}
	}
}

func lowestPriceOf(units float64) *big.Rat {
	return new(big.Rat).Mul(lowestPrice, new(big.Rat).SetFloat64(units))
}

func isBelowLowestPrice(text string, units float64) bool {
	price, ok := parseDecimal(text)
	return ok && price.Cmp(lowestPriceOf(units)) < 0
}
