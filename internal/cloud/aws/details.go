package aws

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/ec2xml"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// manyChecks is the number of instances above which it is cheaper to list the
// checks of all.
const manyChecks = 5 * maxIDs

// details is what the queries ask for beyond groups and instances, and then the answers.
type details struct {
	unready                                [][]*cloud.Instance // for each query
	checked, targetGroups, draining, types []string
	products, quoted                       []cloud.Product        // of the unready instances, and of Query.Prices
	bought                                 map[cloud.Product]bool // of the on-demand instances
	needRuns                               []string
	needHistory                            map[string]*Group

	checks    map[string]statepb.Checks
	checksErr error
	health    map[string]targetHealth
	delays    map[string]*time.Duration
	templates templateCheck
	sizes     map[string]types.InstanceTypeInfo
	sizesErr  error
	spot      map[cloud.Product]map[string]float64
	onDemand  map[cloud.Product]float64
	attached  attachmentRead
	runs      map[string]map[string]cloud.Run
}

// addDetails reads the details and adds them to the observations. The calls that
// every read repeats use the counted context, and so set the RestInterval.
func (s *partRead) addDetails(ctx, counted context.Context, observations []cloud.Observation) {
	d := &details{unready: make([][]*cloud.Instance, len(observations))}
	for i, o := range observations {
		if o.Err == nil {
			d.unready[i] = s.addQuery(d, s.queries[i], o)
		}
	}
	r := s.reader
	var calls sync.WaitGroup
	calls.Go(func() {
		if len(d.checked) > manyChecks {
			d.checks, d.checksErr = s.allChecks()
		} else {
			d.checks, d.checksErr = r.statusChecks(counted, d.checked)
		}
	})
	calls.Go(func() { d.health = r.targets.targetHealth(counted, d.targetGroups) })
	calls.Go(func() { d.delays = r.targets.drainDelays(optional(ctx), d.draining) })
	calls.Go(func() { d.templates.run(optional(ctx), r.api) })
	calls.Go(func() { d.sizes, d.sizesErr = r.catalog.typeInfos(ctx, d.types) })
	calls.Go(func() { d.readSpotPrices(ctx, r.prices) })
	calls.Go(func() {
		d.onDemand = r.prices.onDemand.latest(ctx, slices.AppendSeq(slices.Clip(d.quoted), maps.Keys(d.bought)))
	})
	calls.Go(func() { d.attached.run(counted, r.api) })
	calls.Go(func() {
		r.histories.read(optional(ctx), r.api, d.needHistory)
		d.runs = readRuns(optional(ctx), r.api, d.needRuns) // with what is left of the same rate limits
	})
	calls.Wait()
	for i, o := range observations {
		if o.Err == nil {
			d.answer(s.queries[i], &observations[i], d.unready[i])
		}
	}
}

// readSpotPrices waits for EC2 only on behalf of instances whose price no query keeps known.
func (d *details) readSpotPrices(ctx context.Context, p *prices) {
	known := p.spot.latest(ctx, d.quoted)
	rest, _ := p.SpotPrices(optional(ctx), lists.Filter(d.products, func(product cloud.Product) bool { return known[product] == nil }))
	d.spot = lists.Merge(known, rest)
}

// addQuery adds to d what a query asks for, and returns its instances that are not ready.
func (s *batchRead) addQuery(d *details, q cloud.Query, o cloud.Observation) (unready []*cloud.Instance) {
	for id := range o.Groups {
		if g := s.groups[id]; q.Trouble && g.Targets != nil {
			if !g.isSteady() {
				conv.Put(&d.needHistory, id, g)
			} else {
				g.TroubleRead = true
			}
		}
	}
	for _, instance := range o.Instances {
		if instance.Ended() {
			continue
		}
		if instance.OnDemand {
			conv.Put(&d.bought, productOf(instance), true)
		}
		if q.Ready == nil || q.Ready(instance.ID) {
			continue
		}
		unready = append(unready, instance)
		d.types, d.products = append(d.types, instance.Type), append(d.products, productOf(instance))
		if q.StatusChecks && instance.State == cloud.Running {
			d.checked = append(d.checked, instance.ID)
		}
	}
	if len(unready) > 0 || q.Draining {
		d.targetGroups = append(d.targetGroups, q.TargetGroups...)
	}
	if q.Draining {
		d.draining = append(d.draining, q.TargetGroups...)
	}
	d.templates.add(q)
	d.attached.add(q)
	for _, listing := range quotedBy(q, o) {
		d.quoted = append(d.quoted, listing.Product)
	}
	d.needRuns = append(d.needRuns, q.Runs...)
	return unready
}

func (d *details) answer(q cloud.Query, o *cloud.Observation, unready []*cloud.Instance) {
	var err error
	for _, instance := range unready {
		size, known := d.sizes[instance.Type]
		instance.VCPUs, instance.MemoryMiB = sizeOf(size)
		instance.SpotPrice = d.spot[productOf(instance)][instance.Zone]
		if !known {
			err = cmp.Or(err, d.sizesErr)
		}
		if q.StatusChecks && instance.State == cloud.Running {
			instance.Checks = d.checks[instance.ID]
			err = cmp.Or(d.checksErr, err)
		}
	}
	if len(unready) > 0 || q.Draining {
		for _, arn := range q.TargetGroups {
			health := d.health[arn]
			if err = cmp.Or(health.err, err); health.err == nil {
				conv.Put(&o.TargetGroups, arn, cloud.TargetGroup{Targets: health.states, DrainDelay: d.delays[arn]})
			}
		}
	}
	o.Prices = cloud.PricesOf(quotedBy(q, *o), d.spot, d.onDemand)
	if len(d.bought) > 0 {
		for _, instance := range o.Instances {
			if instance.OnDemand {
				instance.OnDemandPrice = d.onDemand[productOf(instance)]
			}
		}
	}
	o.ChecksErr, o.Attachments, o.Runs = asError(err), d.attached.answer(q), d.runs
	o.MissingTemplates, o.TemplatesRead = d.templates.answer(q)
	if len(q.Templates) > 0 {
		o.AliasVersions = d.templates.aliases
	}
}

// quotedBy returns the listings whose prices a query asks for.
func quotedBy(q cloud.Query, o cloud.Observation) []cloud.Listing {
	if len(q.Prices) == 0 {
		return nil
	}
	newest := &cloud.Instance{Platform: spotdv1.Platform_PLATFORM_LINUX}
	for _, instance := range o.Instances {
		if cmp.Or(instance.LaunchTime.Compare(newest.LaunchTime), cmp.Compare(instance.ID, newest.ID)) > 0 {
			newest = instance
		}
	}
	listings := slices.Clone(q.Listings)
	for _, name := range q.Prices {
		if !slices.ContainsFunc(q.Listings, func(l cloud.Listing) bool { return l.Type == name }) {
			listings = append(listings, cloud.Listing{Product: cloud.Product{Type: name, Platform: newest.Platform}})
		}
	}
	return listings
}

func productOf(i *cloud.Instance) cloud.Product {
	return cloud.Product{Type: i.Type, Platform: i.Platform}
}

// checkFields are an instance's id and what [checksOf] uses.
var checkFields = ec2xml.Select(map[reflect.Type][]string{
	reflect.TypeFor[types.InstanceStatus]():        {"InstanceId", "InstanceStatus", "SystemStatus", "AttachedEbsStatus"},
	reflect.TypeFor[types.InstanceStatusSummary](): {"Status"},
	reflect.TypeFor[types.EbsStatusSummary]():      {"Status"},
})

func checksOf(s types.InstanceStatus) statepb.Checks {
	instance, system, ebs := conv.OrZero(s.InstanceStatus).Status, conv.OrZero(s.SystemStatus).Status, conv.OrZero(s.AttachedEbsStatus).Status
	switch {
	case slices.Contains([]types.SummaryStatus{instance, system, ebs}, types.SummaryStatusImpaired):
		return statepb.Checks_CHECKS_IMPAIRED
	case instance == types.SummaryStatusOk && system == types.SummaryStatusOk: // not every type has the EBS check
		return statepb.Checks_CHECKS_PASSED
	}
	return statepb.Checks_CHECKS_UNKNOWN
}
