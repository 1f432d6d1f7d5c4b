package ec2sim

import (
	"cmp"
	"maps"
	"slices"
)

// snapshot takes the records of all the region's volumes.
func (i *instance) snapshot(volumes []Volume) Instance {
	status, first := i.status.current, i.runs[0]
	s := Instance{
		Region: i.region.name, ID: i.id, Lifecycle: i.lifecycle, Behavior: i.behavior, Weight: 1, State: status.state,
		OnDemandPrice: i.launch.price(OnDemand), LicenceFee: i.launch.platform().fee(i.launch.instanceType),
		LaunchFacts:    i.launch.LaunchFacts,
		SecurityGroups: status.groupIDs(), GroupChanges: slices.Clone(i.groupChanges),
		ClientToken: i.origin.clientToken, TemplateID: i.origin.templateID, TemplateVersion: i.origin.templateVersion,
		ShutdownBehavior: i.shutdownBehavior(&status),
		PrivateIP:        i.privateIP, PublicIP: cmp.Or(status.elasticIP, status.publicIP), IPv6: slices.Clone(i.ipv6),
		Volumes: mapSlice(i.volumes, func(v *volume) Volume { return volumes[v.position] }), Tags: i.tags.current.asMap(),
		LaunchedAt: first.LaunchedAt, RunningAt: first.RunningAt, ReadyAt: first.ReadyAt,
		EndedAt: i.endedAt, EndedBy: i.endedBy, Runs: slices.Clone(i.runs),
		Registrations: mapSlice(i.registrations, func(t *registration) Registration { return t.Registration }),
	}
	s.UserData, s.CPUCredits, s.SourceDestCheck = status.userData, status.cpuCredits, status.sourceDestCheck
	if tags := i.launch.data.TagSpecifications.of(interfaceType); tags != nil && i.fleet == nil {
		s.InterfaceTags = tags.asMap()
	}
	if i.request != nil {
		s.GroupID, s.SpotRequestID = i.request.id, i.request.id
	}
	if i.fleet != nil {
		s.GroupID, s.Weight, s.TemplateID, s.TemplateVersion = i.fleet.id, i.pool.Weight, i.pool.TemplateID, i.pool.TemplateVersion
	}
	if i.live() {
		s.LoadBalancers = slices.Clone(i.balancers)
	}
	for _, g := range i.region.targetGroups {
		if t := g.targets[i]; t != nil && !t.draining() {
			s.TargetGroups = append(s.TargetGroups, g.arn)
		}
	}
	return s
}

func (v *volume) snapshot() Volume {
	status := v.status.current
	s := Volume{
		Region: v.region.name, ID: v.id, Zone: v.zone.Name, State: status.state, Disk: status.Disk, Tags: v.tags.current.asMap(),
		ClientToken: v.clientToken, CreatedAt: v.born, Deleted: v.deletedBy != "", DeletedAt: v.deletedAt, DeletedBy: v.deletedBy,
		Attachments: slices.Clone(v.attachments), Modifications: slices.Clone(v.modifications),
	}
	if status.instance != nil {
		s.AttachedTo = status.instance.id
	}
	return s
}

func (a *address) snapshot() Address {
	s := Address{
		Region: a.region.name, ID: a.id, PublicIP: a.publicIP, Tags: a.tags.current.asMap(),
		AllocatedAt: a.born, ReleasedAt: a.purgeAt, Associations: slices.Clone(a.associations),
	}
	if i := a.use.current.instance; i != nil {
		s.InstanceID = i.id
	}
	return s
}

func (q *spotRequest) snapshot() SpotRequest {
	status := q.status.current
	return SpotRequest{
		Region: q.region.name, ID: q.id, ClientToken: q.clientToken, State: string(status.state), StatusCode: status.code,
		Live: !q.finished(), InstanceID: status.instanceID, Type: q.requestType(), Behavior: q.behavior, MaxPrice: q.maxPrice,
		ValidFrom: q.validFrom, ValidUntil: q.validUntil, LaunchGroup: q.launchGroup, ZoneGroup: q.zoneGroup,
		Launch: q.launch.LaunchFacts, Tags: q.tags.current.asMap(), CreatedAt: q.born,
	}
}

func (f *fleet) snapshot() Fleet {
	status := f.status.current
	return Fleet{
		Region: f.region.name, ID: f.id, State: f.api.spell(status.state), Activity: status.activity, Live: !f.cancelled(),
		FleetTerms: f.FleetTerms, Target: status.target, OnDemandTarget: status.onDemandTarget, Fulfilled: status.fulfilled,
		TerminateExcess: status.terminateExcess, Pools: mapSlice(f.pools, func(p *pool) Pool { return p.Pool }),
		Tags: f.tags.current.asMap(), CreatedAt: f.born, Settings: slices.Clone(f.settings),
		DefaultType: value(f.ec2FleetConfig).TargetCapacitySpecification.DefaultTargetCapacityType,
	}
}

func (t *template) snapshot() LaunchTemplate {
	return LaunchTemplate{
		Region: t.regionName, ID: t.id, Name: t.name, Deleted: !t.purgeAt.IsZero(), DefaultVersion: t.defaultIndex.current + 1,
		Tags: t.tags.current.asMap(),
		Versions: mapSlice(t.versions, func(v *templateVersion) LaunchTemplateVersion {
			return LaunchTemplateVersion{v.number, v.description, !v.purgeAt.IsZero(), maps.Clone(v.params)}
		}),
	}
}
