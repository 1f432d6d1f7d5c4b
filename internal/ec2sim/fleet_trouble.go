package ec2sim

import (
	"fmt"
	"slices"
	"time"
)

const (
	launchSpecUnusable   = "launchSpecUnusable"
	configurationInvalid = "spotFleetRequestConfigurationInvalid"
	progressHalted       = "fleetProgressHalted"

	// blacklistPeriod is a little over the 13 minutes that the record promises.
	blacklistPeriod = 14 * time.Minute
)

// A complaint is a record of why a fleet cannot launch. EC2 puts no error code in one.
type complaint struct {
	kind                 historyKind
	subType, description string
}

var (
	allBlacklisted = complaint{historyError, "allLaunchSpecsTemporarilyBlacklisted",
		"Several attempts to launch instances have failed. Either the request could not be satisfied or the configuration is not valid. " +
			"We will retry the request again later. For more information, see the description of the event."}
	allUnusable = complaint{historyInformation, progressHalted,
		"All launch specifications are unusable. Please refer to individual information events for more detail."}
	overBudget = complaint{historyInformation, progressHalted, "Another instance would exceed the fleet's maximum total price."}
	noRoom     = complaint{historyInformation, progressHalted, "The fleet has reached twice its target, or no pool passes price protection."}
)

// troubles is what a fleet remembers of its failed launches.
type troubles struct {
	complained map[complaint]time.Time
	failedAt   map[launchSpec]time.Time // the first failure since the last launch or rest
	restsUntil map[launchSpec]time.Time
}

// launchSpec is what EC2 blacklists. It outlives a pool, which is made anew for each attempt.
type launchSpec struct {
	lifecycle                             Lifecycle
	instanceType, subnet, image, template string
	version                               int
}

// attempt is one try at filling a fleet's target for one lifecycle.
type attempt struct {
	fleet     *fleet
	lifecycle Lifecycle
	// How many pools were passed over, and why.
	missing, dear, resting, failed int
	newlyResting                   bool
	erred                          bool // an error was among its complaints
}

func (a *attempt) spec(p *pool) launchSpec {
	return launchSpec{a.lifecycle, p.InstanceType, p.Subnet, p.Image, p.TemplateID, p.TemplateVersion}
}

// complain says the same thing at most twice in a retry period.
func (a *attempt) complain(c complaint) {
	f, r := a.fleet, a.fleet.region
	a.erred = a.erred || c.kind == historyError
	if last, said := f.complained[c]; c != (complaint{}) && (!said || last.Before(r.in(-retryPeriod/2))) {
		f.complained[c] = r.now
		f.record(c.kind, c.subType, "", c.description)
	}
}

// usable drops the pools that are resting, and those whose zone lacks their
// type. EC2 mentions the latter even if the other pools would do.
func (a *attempt) usable(pools []*pool) []*pool {
	return slices.DeleteFunc(pools, func(p *pool) bool {
		switch {
		case a.fleet.restsUntil[a.spec(p)].After(a.fleet.region.now):
			a.resting++
		case !p.launch.instanceType.offeredIn(p.Zone):
			a.missing++
			a.complain(a.notOffered(p))
		default:
			return false
		}
		return true
	})
}

func (a *attempt) notOffered(p *pool) complaint {
	if a.lifecycle == Spot && a.fleet.region.quirks.MissingPoolLooksDear {
		return p.priceComplaint(-1)
	}
	return complaint{historyInformation, launchSpecUnusable, fmt.Sprintf(
		"%s %s, %s, %s, requested instance type is not supported in the requested Availability Zone.",
		p.InstanceType, p.Image, p.launch.platform().product, p.Zone)}
}

func (p *pool) name() string {
	return p.InstanceType + ", " + p.Image + ", " + p.launch.platform().product
}

func (p *pool) priceComplaint(marketPrice float64) complaint {
	return complaint{historyInformation, launchSpecUnusable,
		fmt.Sprintf("%s, %s, Spot bid price is less than Spot market price $%.4f", p.name(), p.Zone, marketPrice)}
}

// blocked records what keeps a pool from launching.
func (a *attempt) blocked(p *pool, o *obstacle) {
	if o.code == priceTooLow {
		a.dear++
		a.complain(p.priceComplaint(p.launch.price(Spot)))
		return
	}
	f, r := a.fleet, a.fleet.region
	first, repeated := f.failedAt[a.spec(p)]
	if !repeated {
		f.failedAt[a.spec(p)] = r.now
	}
	if !repeated || !r.quirks.PoolsAreBlacklisted || first.After(r.in(-retryPeriod)) || o.wording == Silent {
		a.failed++
		a.complain(p.complaint(o, r.quirks))
		return
	}
	a.resting++
	a.newlyResting = true
	delete(f.failedAt, a.spec(p))
	f.restsUntil[a.spec(p)] = r.in(blacklistPeriod)
	reason := o.message
	if o.apiError == errSpotQuota {
		reason = "Spot Max Instance Count Exceeded"
	}
	if o.wording != Blacklisted {
		a.complain(complaint{historyInformation, "launchSpecTemporarilyBlacklisted", fmt.Sprintf(
			`Repeated errors have occurred processing the launch specification "%s, %s while launching %s instance". `+
				"It will not be retried for at least 13 minutes. Error message: %s", p.name(), p.Zone, a.lifecycle, reason)})
	}
}

// complaint words a failed launch. An error names no zone.
func (p *pool) complaint(o *obstacle, quirks Quirks) complaint {
	switch {
	case o.apiError == errSpotQuota:
		return complaint{historyError, "spotInstanceCountLimitExceeded", ""}
	case o.wording == Silent:
		return complaint{}
	case o.wording == Blacklisted:
		return allBlacklisted
	case o.apiError == errNoCapacity && !quirks.ShortageLooksInvalid:
		return complaint{historyInformation, launchSpecUnusable, p.name() + ", " + p.Zone + ", " + o.message}
	case o.code == subnetFull:
		return complaint{historyError, configurationInvalid, p.name() + vpcSuffix + ": " + o.message}
	}
	return complaint{historyError, configurationInvalid, p.name() + ": " + o.message}
}

// fellShort sums up an attempt that did not reach the target, and returns the fleet's activity status.
func (a *attempt) fellShort() string {
	switch {
	case a.failed > 0:
	case a.resting > 0:
		if a.erred = true; a.newlyResting {
			a.complain(allBlacklisted)
		}
	case a.dear > 0:
		a.complain(allUnusable)
	case a.missing == 0:
		a.complain(noRoom)
	}
	if a.erred {
		return activityError
	}
	return activityPending
}
