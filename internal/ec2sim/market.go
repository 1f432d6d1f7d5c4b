package ec2sim

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"
)

// A SpotPrice is what a pool costs on Linux from some time on, in every region.
type SpotPrice struct {
	InstanceType string `json:"instance_type"`
	Zone         string `json:"zone"`
	// Dollars is for an hour.
	Dollars float64 `json:"dollars"`
	// At is set by the simulator.
	At time.Time `json:"at"`
}

// A market has the prices that the simulator began with, and each change since.
type market struct {
	Prices
	changes []SpotPrice // oldest first
	latest  map[[2]string]float64
}

func (m *market) spotNow(t *instanceType, zone string) float64 {
	if price, changed := m.latest[[2]string{t.name, zone}]; changed {
		return price
	}
	return m.spot(t, zone)
}

// SetSpotPrice changes a pool's price from now on. Launches go by it, and it interrupts nothing.
func (s *Sim) SetSpotPrice(p SpotPrice) error {
	if _, err := findInstanceType(p.InstanceType); err != nil {
		return fmt.Errorf("there is no instance type %q", p.InstanceType)
	}
	if p.Zone == "" || !(p.Dollars > 0) {
		return errors.New("a zone and dollars above 0 are required")
	}
	s.locked(func() {
		p.At = s.now.Truncate(time.Second)
		s.prices.changes = append(s.prices.changes, p)
		s.prices.latest[[2]string{p.InstanceType, p.Zone}] = p.Dollars
	})
	return nil
}

const (
	priceStep  = 6 * time.Hour
	priceSteps = 7 * 4
	// priceRetention is how far back EC2's history goes.
	priceRetention = 90 * 24 * time.Hour
)

type priceView struct {
	InstanceType       string `filter:"instance-type"`
	AvailabilityZone   string `filter:"availability-zone"`
	AvailabilityZoneID string `filter:"availability-zone-id"`
	ProductDescription string `filter:"product-description"`
	SpotPrice          string `filter:"spot-price"`
	Timestamp          time.Time
}

type describeSpotPriceHistoryInput struct {
	InstanceTypes                        []string `query:"InstanceType"`
	Products                             []string `query:"ProductDescription"`
	AvailabilityZone, AvailabilityZoneID string
	StartTime, EndTime                   time.Time
	listing
}

type describeSpotPriceHistoryOutput struct {
	SpotPriceHistorySet []*priceView
	NextToken           string `empty:"keep"`
}

// describeSpotPriceHistory gives each pool's prices, newest first, down to the one that was in force at the start time.
func describeSpotPriceHistory(c *call, in *describeSpotPriceHistoryInput) (*describeSpotPriceHistoryOutput, error) {
	start := slices.MaxFunc([]time.Time{in.StartTime, c.now.Add(-priceRetention)}, time.Time.Compare)
	var views []*priceView
	for _, t := range instanceTypes {
		if len(in.InstanceTypes) > 0 && !slices.Contains(in.InstanceTypes, t.name) {
			continue
		}
		for _, z := range c.zones {
			if !t.offeredIn(z.Name) || !selects(in.AvailabilityZone, z.Name) || !selects(in.AvailabilityZoneID, z.ID) {
				continue
			}
			for at, price := range c.prices.history(t, z.Name, c.started) {
				if in.EndTime.IsZero() || !at.After(in.EndTime) {
					views = append(views, in.views(t, z, price, at)...)
				}
				if !at.After(start) {
					break
				}
			}
		}
	}
	slices.SortStableFunc(views, func(a, b *priceView) int { return b.Timestamp.Compare(a.Timestamp) })
	views, next, err := list(c, in.listing, views)
	return &describeSpotPriceHistoryOutput{views, next}, err
}

// history yields a pool's prices, newest first: the changes, and then a made-up week before the simulator started.
func (m *market) history(t *instanceType, zone string, started time.Time) iter.Seq2[time.Time, float64] {
	return func(yield func(time.Time, float64) bool) {
		var newer time.Time
		offer := func(at time.Time, price float64) bool {
			overwritten := at.Equal(newer)
			newer = at
			return overwritten || yield(at, price)
		}
		for _, change := range slices.Backward(m.changes) {
			if change.InstanceType == t.name && change.Zone == zone && !offer(change.At, change.Dollars) {
				return
			}
		}
		for stepsAgo := range priceSteps + 1 {
			price := m.spot(t, zone)
			if stepsAgo > 0 {
				price *= 0.9 + 0.2*noise(t.name, zone, strconv.Itoa(stepsAgo))
			}
			if !offer(started.Truncate(priceStep).Add(-time.Duration(stepsAgo)*priceStep), price) {
				return
			}
		}
	}
}

// views gives a price for Linux on each platform that is asked for.
func (in *describeSpotPriceHistoryInput) views(t *instanceType, z zone, price float64, at time.Time) (views []*priceView) {
	for _, p := range platforms {
		if in.asksFor(p) && (p != windows || t.architecture() == x86) {
			views = append(views, &priceView{t.name, z.Name, z.ID, p.product, formatPrice(price + p.fee(t)), at})
		}
	}
	return views
}

// vpcSuffix follows a product's name in older accounts.
const vpcSuffix = " (Amazon VPC)"

func (in *describeSpotPriceHistoryInput) asksFor(p *platform) bool {
	return len(in.Products) == 0 || slices.Contains(in.Products, p.product) || slices.Contains(in.Products, p.product+vpcSuffix)
}
