package cost

import (
	"iter"
	"math"
	"sort"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	secondsInHour = 3600
	secondsInDay  = 24 * secondsInHour
	millionths    = 1e6
)

// A Day is counted from the start of 1970.
type Day int64

// DayOf returns the day that holds a time.
func DayOf(t time.Time) Day { return Day(t.Truncate(24*time.Hour).Unix() / secondsInDay) }

// Start returns the midnight at which it begins.
func (d Day) Start() time.Time { return time.Unix(int64(d)*secondsInDay, 0).UTC() }

func (d Day) String() string { return d.Start().Format(time.DateOnly) }

// A Tariff has the prices of one kind of instance, in dollars an hour.
type Tariff struct {
	// Spot is oldest first. The price before the first is unknown.
	Spot []*spotdv1.Price
	// OnDemand is 0 if it is unknown.
	OnDemand float64
}

// spotAt returns the price at a time, or 0 if that is unknown, and until when it holds.
func (t Tariff) spotAt(time int64) (hourly float64, until int64) {
	next := sort.Search(len(t.Spot), func(i int) bool { return t.Spot[i].Time.GetSeconds() > time })
	if until = math.MaxInt64; next < len(t.Spot) {
		until = t.Spot[next].Time.GetSeconds()
	}
	if next > 0 {
		hourly = t.Spot[next-1].Hourly
	}
	return hourly, until
}

// A Charge is a sum of dollars, which leaves out the instance-seconds that have no known price.
type Charge struct {
	Dollars  float64
	Unpriced int64
}

func (c *Charge) add(seconds int64, hourly float64, known bool) {
	if known {
		c.Dollars += float64(seconds) / secondsInHour * hourly
	} else {
		c.Unpriced += seconds
	}
}

// AddHour adds one hour of an instance, whose price is 0 if it is unknown.
func (c *Charge) AddHour(price float64) { c.add(secondsInHour, price, price > 0) }

func (c Charge) plus(other Charge) Charge {
	return Charge{c.Dollars + other.Dollars, c.Unpriced + other.Unpriced}
}

func (c Charge) millionths() int64 { return int64(math.Round(c.Dollars * millionths)) }

// Public returns the charge as clients see it.
func (c Charge) Public() *spotdv1.Charge {
	public := &spotdv1.Charge{KnownDollars: float64(c.millionths()) / millionths}
	if c.Unpriced == 0 {
		public.Dollars = new(public.KnownDollars)
	}
	public.UnpricedHours = math.Abs(float64(c.Unpriced)) / secondsInHour
	return public
}

// A Sum is what some instances have used and cost.
type Sum struct {
	SpotSeconds, OnDemandSeconds int64
	// Saved is how much more the Spot seconds would have cost on-demand.
	Spot, OnDemand, Saved Charge
}

// Plus returns both sums together.
func (s Sum) Plus(other Sum) Sum {
	return Sum{
		SpotSeconds: s.SpotSeconds + other.SpotSeconds, OnDemandSeconds: s.OnDemandSeconds + other.OnDemandSeconds,
		Spot: s.Spot.plus(other.Spot), OnDemand: s.OnDemand.plus(other.OnDemand), Saved: s.Saved.plus(other.Saved),
	}
}

// Row returns the sum as a row of a report.
func (s Sum) Row(key string) *spotdv1.CostRow {
	return &spotdv1.CostRow{
		Key: key, InstanceHours: float64(s.SpotSeconds+s.OnDemandSeconds) / secondsInHour, OnDemandHours: float64(s.OnDemandSeconds) / secondsInHour,
		Spot: s.Spot.Public(), OnDemand: s.OnDemand.Public(), Saved: s.Saved.Public(),
	}
}

// Stored returns the sum as a day of a sheet.
func (s Sum) Stored(day Day) *statepb.SheetDay {
	return &statepb.SheetDay{
		Day: int64(day), SpotSeconds: s.SpotSeconds, OnDemandSeconds: s.OnDemandSeconds,
		Spot: s.Spot.millionths(), SpotUnpricedSeconds: s.Spot.Unpriced,
		OnDemand: s.OnDemand.millionths(), OnDemandUnpricedSeconds: s.OnDemand.Unpriced,
		Saved: s.Saved.millionths(), SavedUnpricedSeconds: s.Saved.Unpriced,
	}
}

// DaysOf yields the days of a sheet.
func DaysOf(sheet *statepb.Sheet) iter.Seq2[Day, Sum] {
	return func(yield func(Day, Sum) bool) {
		for _, d := range sheet.Days {
			if !yield(Day(d.Day), sumOf(d)) {
				return
			}
		}
	}
}

func sumOf(d *statepb.SheetDay) Sum {
	return Sum{
		SpotSeconds: d.SpotSeconds, OnDemandSeconds: d.OnDemandSeconds,
		Spot:     Charge{float64(d.Spot) / millionths, d.SpotUnpricedSeconds},
		OnDemand: Charge{float64(d.OnDemand) / millionths, d.OnDemandUnpricedSeconds},
		Saved:    Charge{float64(d.Saved) / millionths, d.SavedUnpricedSeconds},
	}
}

// Days has a sum for each day.
type Days map[Day]Sum

// AddSpan adds a span, second by second at the prices of its time.
func (d Days) AddSpan(span Span, tariff Tariff) {
	for from := span.From; from < span.Until; {
		day := Day(from / secondsInDay)
		spot, changes := tariff.spotAt(from)
		until := min(span.Until, changes, int64(day+1)*secondsInDay)
		seconds, sum := (until-from)*span.Count, d[day]
		if span.OnDemand {
			sum.OnDemandSeconds += seconds
			sum.OnDemand.add(seconds, tariff.OnDemand, tariff.OnDemand > 0)
		} else {
			sum.SpotSeconds += seconds
			sum.Spot.add(seconds, spot, spot > 0)
			sum.Saved.add(seconds, tariff.OnDemand-spot, spot > 0 && tariff.OnDemand > 0)
		}
		d[day], from = sum, until
	}
}
