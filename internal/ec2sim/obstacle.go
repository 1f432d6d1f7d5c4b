package ec2sim

// obstacle is why a launch cannot happen now.
type obstacle struct {
	*apiError             // for a call that launches at once
	requestStatus string  // for a Spot request
	wording       Wording // of a shortage, for a fleet
}

const priceTooLow = "SpotMaxPriceTooLow"

var (
	errSpotQuota     = refuse("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
	errNoCapacity    = refuse("InsufficientInstanceCapacity", "There is no Spot capacity available that matches your request.")
	errUnfulfillable = refuse("UnfulfillableCapacity",
		"Unable to fulfill capacity due to your request configuration. Please adjust your request and try again.")
)

// obstacle returns nil if one more instance can start. A maxPrice of zero is no limit.
func (r *region) obstacle(l *launch, lifecycle Lifecycle, maxPrice float64) *obstacle {
	return r.obstacleToMany(1, l, lifecycle, maxPrice)
}

func (r *region) obstacleToMany(instances int, l *launch, lifecycle Lifecycle, maxPrice float64) *obstacle {
	overQuota := !r.quotaAllows(lifecycle, l.instanceType, instances)
	switch capacity := r.spotCapacity(l, instances); {
	case lifecycle == OnDemand && overQuota:
		return invalidConfiguration(refuse("VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit of %d "+
			"allows for the instance bucket that the specified instance type belongs to.", r.vcpuLimit(l.instanceType.quota(OnDemand))))
	case lifecycle == OnDemand:
		return nil
	case overQuota:
		return &obstacle{apiError: errSpotQuota, requestStatus: "constraint-not-fulfillable"}
	case maxPrice > 0 && maxPrice < l.price(Spot):
		return &obstacle{requestStatus: "price-too-low", apiError: refuse(priceTooLow,
			"Your Spot request price of %g is lower than the minimum required Spot request fulfillment price of %g.", maxPrice, l.price(Spot))}
	case capacity.Available:
		return nil
	case capacity.Wording == Unfulfillable:
		return &obstacle{errUnfulfillable, "capacity-not-available", Unfulfillable}
	default:
		return &obstacle{errNoCapacity, "capacity-not-available", capacity.Wording}
	}
}

func invalidConfiguration(err error) *obstacle {
	return &obstacle{apiError: asAPIError(err), requestStatus: "bad-parameters"}
}

// checkNewInstance refuses what a stopped instance already has and a new one cannot get: its image and its addresses.
func (r *region) checkNewInstance(l *launch) error {
	if _, err := r.findUsableImage(l.Image); err != nil {
		return err
	}
	if r.fixedAddresses[l.fixedAddress] {
		return refuse("InvalidIPAddress.InUse", "Address %s is in use.", l.fixedAddress)
	}
	return l.checkFreeAddresses(1)
}
