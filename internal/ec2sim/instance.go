package ec2sim

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

type instance struct {
	resource
	region    *region
	launch    *launch
	lifecycle Lifecycle
	behavior  Behavior
	request   *spotRequest // nil for on-demand
	fleet     *fleet       // nil unless a fleet launched it
	membership
	origin runOrigin // zero unless RunInstances launched it

	privateIP     string
	ipv6          []string
	volumes       []*volume // all that it has ever had
	groupChanges  []GroupChange
	balancers     []string
	registrations []*registration

	status      timeline[instanceStatus]
	runs        []Run
	transitions int
	warned      bool
	endedAt     time.Time
	endedBy     EndCause

	interruptReason InterruptReason // of the latest interruption
}

// instanceStatus is all that can change about an instance, tags apart.
type instanceStatus struct {
	state      InstanceState
	reason     *errorDetail
	transition string // who last stopped or ended it, and when
	health     health
	launchTime time.Time
	publicIP   string // the one that EC2 lends it for a run
	cpuCredits string
	userData   string
	protected  bool     // against TerminateInstances
	onShutdown Behavior // what a shutdown from inside asks for

	interfaceSettings // of the primary interface
	secondary         []interfaceSettings
}

type health string

const (
	initializing health = "initializing"
	healthy      health = "ok"
	impaired     health = "impaired"
)

var (
	userShutdown    = &errorDetail{"Client.UserInitiatedShutdown", "Client.UserInitiatedShutdown: User initiated shutdown"}
	userHibernate   = &errorDetail{"Client.UserInitiatedHibernate", "Client.UserInitiatedHibernate: User initiated hibernate"}
	ownShutdown     = &errorDetail{"Client.InstanceInitiatedShutdown", "Client.InstanceInitiatedShutdown: Instance initiated shutdown"}
	spotTermination = &errorDetail{"Server.SpotInstanceTermination", "Server.SpotInstanceTermination: Spot instance termination"}
	spotShutdown    = &errorDetail{"Server.SpotInstanceShutdown", "Server.SpotInstanceShutdown: Spot instance shutdown"}

	firstPublicAddress = netip.MustParseAddr("198.18.0.0")
)

const publicAddresses = 1 << 17

// launchInstance adds an instance that the caller has given its launch, owner and lifecycle.
func (r *region) launchInstance(i *instance, systemTags tagList) {
	l := i.launch
	i.region = r
	r.instances.add(i, r.newID("i"), r.now, l.data.TagSpecifications.of("instance"), systemTags)
	if i.privateIP = l.fixedAddress; i.privateIP == "" {
		i.privateIP = l.subnet.nextAddress()
	} else {
		r.fixedAddresses[i.privateIP] = true
	}
	i.ipv6 = slices.Clone(l.ipv6Fixed)
	for range l.ipv6Count {
		i.ipv6 = append(i.ipv6, l.subnet.nextIPv6Address())
	}
	l.subnet.take(l.addresses())
	i.status.current = instanceStatus{
		cpuCredits: l.CPUCredits, userData: l.UserData, protected: value(l.data.DisableAPITermination) && i.lifecycle == OnDemand,
		onShutdown:        Behavior(l.data.InstanceInitiatedShutdownBehavior),
		interfaceSettings: interfaceSettings{sourceDestCheck: true, groups: l.groups},
		secondary: mapSlice(l.secondaryInterfaces(), func(n networkInterface) interfaceSettings {
			return interfaceSettings{sourceDestCheck: true, groups: mapSlice(n.Groups, groupWithID)}
		}),
	}
	i.start()
}

func (i *instance) state() InstanceState { return i.status.current.state }

func (i *instance) live() bool { return i.state() == Pending || i.state() == Running }

func (i *instance) ended() bool { return i.state() == ShuttingDown || i.state() == Terminated }

// interrupted reports whether the instance is stopped, and waits for EC2 to start it again.
func (i *instance) interrupted() bool {
	return i.state() == Stopped && i.lastRun().EndedBy == EndedByInterruption
}

func (i *instance) lastRun() *Run { return &i.runs[len(i.runs)-1] }

func (i *instance) enter(state InstanceState) *instanceStatus {
	status := i.status.edit(i.region.Sim)
	status.state = state
	i.transitions++
	i.region.publish(event{kind: stateChangeEvent, instanceID: i.id, state: state})
	return status
}

// enterBy enters a state that ends a run. EC2 gives no time for a shutdown from inside.
func (i *instance) enterBy(state InstanceState, cause EndCause) *instanceStatus {
	status, at := i.enter(state), i.region.now.UTC().Format(" (2006-01-02 15:04:05 GMT)")
	switch cause {
	case EndedByShutdown:
		status.transition = "User initiated"
	case EndedByTerminateInstances, EndedByStopInstances:
		status.transition = "User initiated" + at
	default:
		status.transition = "Service initiated" + at
	}
	return status
}

// then runs next after a delay, unless the state has changed by then.
func (i *instance) then(d time.Duration, next func()) {
	transitions := i.transitions
	i.region.after(d, func() {
		if i.transitions == transitions {
			next()
		}
	})
}

// start begins a run: the first, or one after a stop.
func (i *instance) start() {
	r := i.region
	r.vcpusUsed[i.launch.instanceType.quota(i.lifecycle)] += i.launch.instanceType.vcpus
	r.enterPool(i)
	i.runs = append(i.runs, Run{LaunchedAt: r.now})
	i.warned = false
	status := i.enter(Pending)
	status.launchTime, status.reason, status.transition, status.health = r.now, nil, "", initializing
	i.lendPublicIP(status)
	if i.request != nil {
		i.request.fulfil(i)
	}
	if i.fleet != nil {
		i.fleet.memberStarted(i)
	}
	i.then(r.delays.Boot, i.boot)
}

// lendPublicIP gives a live instance a new public address, if it is to have one and has no Elastic IP.
func (i *instance) lendPublicIP(status *instanceStatus) {
	if i.live() && i.launch.publicIP && status.elasticIP == "" {
		status.publicIP = offsetAddress(firstPublicAddress, i.region.ids.Uint32N(publicAddresses))
	}
}

func (i *instance) boot() {
	if i.lacksRoot() { // a user's start is refused, but EC2's own ends the instance
		i.terminate(EndedByBootFailure)
		return
	}
	if len(i.runs) == 1 {
		if reason := i.bootFailure(); reason != nil {
			i.terminate(EndedByBootFailure)
			i.status.edit(i.region.Sim).reason = reason
			return
		}
	}
	i.enter(Running)
	i.lastRun().RunningAt = i.region.now
	if i.volumes == nil {
		i.createVolumes()
	}
	if i.fleet != nil {
		i.fleet.attachToBalancers(i)
	}
	i.then(i.region.delays.StatusChecks, i.checkStatus)
}

func (i *instance) checkStatus() {
	status := i.status.edit(i.region.Sim)
	if i.launch.Image != UnhealthyImage {
		status.health, i.lastRun().ReadyAt = healthy, i.region.now
		return
	}
	status.health = impaired
	if i.fleet != nil && i.fleet.ReplaceUnhealthy && i.lifecycle == Spot {
		i.then(unhealthyAfter, func() {
			if !i.fleet.cancelled() {
				i.terminate(EndedByHealthCheck)
			}
		})
	}
}

// reclaim warns a Spot Instance and takes it when the notice has run out.
// Only an interruption honours the instance's wish to stop or hibernate.
func (i *instance) reclaim(notice time.Duration, cause EndCause) {
	behavior := Terminate
	if cause == EndedByInterruption && !i.request.finished() {
		behavior = i.behavior
	}
	if behavior == Hibernate {
		notice = 0
	}
	if !i.warned {
		i.warned, i.lastRun().WarnedAt = true, i.region.now
		i.region.publish(event{kind: warningEvent, instanceID: i.id, zone: i.launch.Zone, action: behavior})
		i.request.instanceWarned(behavior, cause)
		if i.fleet != nil {
			i.fleet.record(instanceChange, "termination_notified", i.id, "")
		}
	}
	run := len(i.runs)
	i.region.after(notice, func() {
		switch {
		case len(i.runs) != run || !i.live():
		case behavior == Terminate:
			i.terminate(cause)
		default:
			i.stop(cause)
			i.lastRun().Hibernated = behavior == Hibernate
		}
	})
}

// leave ends the current run, if there is one.
func (i *instance) leave(cause EndCause) {
	if !i.live() {
		return
	}
	run := i.lastRun()
	run.EndedAt, run.EndedBy = i.region.now, cause
	i.region.leavePool(i)
	i.region.releaseVCPUs(i.lifecycle, i.launch.instanceType)
	if i.fleet != nil {
		i.fleet.memberLeaving(i, cause)
	}
}

func (i *instance) stop(cause EndCause) {
	i.leave(cause)
	switch status := i.enterBy(Stopping, cause); cause {
	case EndedByInterruption:
		status.reason = spotShutdown
	case EndedByShutdown:
		status.reason = ownShutdown
	default:
		status.reason = userShutdown
	}
	if i.request != nil {
		i.request.instanceStopping(cause)
	}
	i.then(i.region.delays.Shutdown, func() {
		i.enter(Stopped).publicIP = ""
		i.lastRun().StoppedAt = i.region.now
		i.unmountVolumes()
		if i.request != nil {
			i.request.instanceStopped(cause)
		}
		if i.fleet != nil {
			i.fleet.memberStopped(i)
		}
	})
}

// canStop reports whether anyone but EC2 can stop the instance.
func (i *instance) canStop() bool { return i.request == nil || i.request.allowsManualStop() }

// shutdownBehavior is what a shutdown from inside does.
func (i *instance) shutdownBehavior(status *instanceStatus) Behavior {
	if !i.canStop() {
		return Terminate
	}
	return cmp.Or(status.onShutdown, Stop)
}

func (i *instance) terminate(cause EndCause) {
	if i.ended() {
		return
	}
	r := i.region
	i.leave(cause)
	i.endedAt, i.endedBy = r.now, cause
	switch status := i.enterBy(ShuttingDown, cause); {
	case cause == EndedByInterruption, cause == EndedByScaleIn && i.lifecycle == Spot:
		status.reason = spotTermination
	case cause == EndedByShutdown:
		status.reason = ownShutdown
	default:
		status.reason = userShutdown
	}
	i.then(r.delays.Shutdown, func() {
		i.enter(Terminated).publicIP = ""
		i.purgeAfter(r.Sim, instanceRetention)
		r.releaseAddresses(i.launch)
		i.releaseVolumes()
		i.releaseElasticIPs()
		for _, g := range r.targetGroups {
			g.forget(i)
		}
		if i.request != nil {
			i.request.instanceTerminated(cause)
		}
		if i.fleet != nil {
			i.fleet.memberTerminated(i)
		}
	})
}
