package fields

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/lists"
)

// A probe says how to try one field.
type probe struct {
	// base is what else the spec needs for the value to be valid and to matter.
	base settings
	// value is in YAML. Want is the same as the simulator spells it, if that differs.
	value, want string
	// seen finds the value in EC2. It is nil for a field that never gets there.
	seen witness
	// fixed marks a field that can be set only when the request is created.
	fixed bool
	// fresh marks a probe that is tried on a new request, and never as a change.
	fresh bool
	// inPlace marks a change that keeps the instance where the table's rule would replace it.
	inPlace bool
	// swapsPool marks a change that takes away the pool that the instances are in.
	swapsPool bool
	// lacksSample marks a metric, which nothing here reports, so that the status may say so.
	lacksSample bool
}

// A witness returns a field's value on each thing that should carry it.
type witness func(*scene) []string

type (
	instance = ec2sim.Instance
	fleet    = ec2sim.Fleet
	request  = ec2sim.SpotRequest
)

func spelt[Thing, V any](things []Thing, get func(Thing) V) []string {
	return each(things, func(t Thing) string { return fmt.Sprint(get(t)) })
}

func onInstances[V any](get func(instance) V) witness {
	return func(s *scene) []string { return spelt(s.instances, get) }
}

func onFleets[V any](get func(fleet) V) witness {
	return func(s *scene) []string { return spelt(s.fleets, get) }
}

func onRequests[V any](get func(request) V) witness {
	return func(s *scene) []string { return spelt(s.requests, get) }
}

func onPools[V any](get func(ec2sim.Pool) V) witness {
	return func(s *scene) []string {
		return spelt(slices.Concat(each(s.fleets, func(f fleet) []ec2sim.Pool { return f.Pools })...), get)
	}
}

func onAll(witnesses ...witness) witness {
	return func(s *scene) []string {
		return slices.Concat(each(witnesses, func(w witness) []string { return w(s) })...)
	}
}

// onDisks looks at each instance's root volume, which is number 0, or another.
func onDisks[V any](n int, get func(ec2sim.Volume) V) witness {
	return onInstances(func(i instance) string {
		if n >= len(i.Volumes) {
			return "no such volume"
		}
		return fmt.Sprint(get(i.Volumes[n]))
	})
}

// inRequirements reads the last list of pools that the fleet was sent, since the
// simulator keeps only the types that follow from it. Spot Fleet spells lists with "Set".
func inRequirements(param string) witness {
	return func(s *scene) []string {
		for i := range slices.Backward(s.writes) {
			if call := s.writes[i : i+1]; call[0].Code == "" && len(sent(call, ".VCpuCount.Min")) > 0 {
				return slices.Concat(sent(call, "InstanceRequirements."+param),
					sent(call, "InstanceRequirements."+param+".1"), sent(call, "InstanceRequirements."+param+"Set.1"))
			}
		}
		return nil
	}
}

func tagOnVolumes(key string) witness {
	return onDisks(0, func(v ec2sim.Volume) string { return v.Tags[key] })
}

// hasTheOneCreatedVolume fails on a replacement that was given a blank volume.
func hasTheOneCreatedVolume(s *scene) []string {
	return spelt(s.instances, func(i instance) bool { return len(s.created) == 1 && s.created[0].AttachedTo == i.ID })
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func list(items []string) string { return strings.Join(items, ",") }

// probes returns a probe for each path. The templates are the user's own, and
// each has two versions.
func probes(kind, template1, template2 string) map[string]probe {
	all := specProbes(kind)
	add := func(parent string, more map[string]probe) {
		for name, p := range more {
			all[parent+name] = p
		}
	}
	add("", poolProbes("", "172.31.0.10"))
	add("pools.", poolProbes("pools.", "172.31.0.11"))
	add("fleet.", fleetProbes())
	add("scaling.", scalingProbes())

	pooled := settings{"pools.instance_types": "m5.large"}
	all["pools.weight"] = probe{base: pooled, value: "2", seen: onInstances(func(i instance) float64 { return i.Weight })}
	all["pools.tags"] = probe{
		base: pooled.with(settings{"tags": "{k: general}"}), value: "{k: special}", want: "special",
		seen: onAll(onInstances(func(i instance) string { return i.Tags["k"] }), tagOnVolumes("k")),
	}
	all["pools.priority"] = probe{
		base: pooled.with(settings{"fleet.allocation_strategy": "capacity-optimized-prioritized"}), value: "0",
		seen: onPools(func(p ec2sim.Pool) float64 { return *cmp.Or(p.Priority, new(-1.0)) }),
	}

	own := func(field, value string) settings {
		return settings{"launch.image": "", "launch_template." + field: value}
	}
	templateID := onInstances(func(i instance) string { return i.TemplateID })
	add("launch_template.", map[string]probe{
		"name":    {base: own("name", "first"), value: "second", want: template2, seen: templateID},
		"id":      {base: own("id", template1), value: template2, seen: templateID},
		"version": {base: own("name", "first"), value: "2", seen: onInstances(func(i instance) int { return i.TemplateVersion })},
	})
	for path, p := range all {
		if kind == spotInstance && needsRunInstances(path) {
			p.base = p.base.with(stops)
			all[path] = p
		}
	}
	return all
}

func needsRunInstances(path string) bool {
	return strings.Contains(path, "launch.metadata.") || strings.Contains(path, "launch.cpu_options.") || strings.HasPrefix(path, "launch_template.")
}

var (
	stops = settings{"interruption_behavior": "stop"}
	job   = settings{"lifetime": "job"}
)

// retrials returns, by setting and then by path, the probes of fields that take another way to EC2 in that setting.
func retrials(kind string) map[string]map[string]probe {
	asJob := specProbes(kind)["lifetime"]
	asJob.value = "job"
	all := map[string]map[string]probe{"job": {"lifetime": asJob}, "persistent": {}, "in-place": {}, "run-instances": {}}
	launch := launchProbes("172.31.0.12")
	add := func(setting, name string, base settings, adjust func(*probe)) {
		p := launch[name]
		p.base = p.base.with(base)
		if strings.HasSuffix(name, ".type") && setting != "run-instances" {
			p.value = "gp2" // EC2 makes no volume magnetic that exists.
		}
		adjust(&p)
		all[setting]["launch."+name] = p
	}
	inPlace, persistent := func(p *probe) { p.inPlace = true }, settings{"launch.volumes.persistent": "true"}

	add("in-place", "security_groups", stops, inPlace)
	for _, name := range []string{"size_gib", "type", "iops", "throughput"} {
		add("in-place", "root_volume."+name, stops, inPlace)
		add("in-place", "volumes."+name, stops, inPlace)
		add("persistent", "volumes."+name, persistent, inPlace)
	}
	for _, name := range []string{"encrypted", "snapshot"} {
		add("persistent", "volumes."+name, persistent, func(p *probe) { p.fixed = true })
	}
	// CreateVolume needs a key that exists, and uses it as the caller, who may.
	add("persistent", "volumes.kms_key", persistent, func(p *probe) { p.fixed, p.value = true, ec2sim.CustomerKeyAlias })
	if kind == spotInstance {
		for name := range launch {
			add("run-instances", name, job.with(settings{"launch.metadata.hop_limit": "3"}), func(p *probe) { p.fresh = true })
		}
	}
	return all
}

func specProbes(kind string) map[string]probe {
	otherKind := map[string]string{ec2Fleet: spotFleet, spotFleet: spotInstance, spotInstance: ec2Fleet}[kind]
	kindOfID := map[string]string{"fleet": ec2Fleet, "sfr": spotFleet, "sir": spotInstance}
	oneTime := map[bool]string{true: "one-time", false: "request"}[kind == spotInstance]
	fallback := settings{"fallback.max_capacity": "1"}
	return map[string]probe{
		"kind":     {value: otherKind, seen: onInstances(func(i instance) string { return kindOfID[strings.Split(i.GroupID, "-")[0]] })},
		"region":   {value: "eu-west-2", fixed: true, seen: onInstances(func(i instance) string { return i.Region })},
		"capacity": {value: "2", seen: func(s *scene) []string { return []string{strconv.Itoa(len(s.instances))} }},
		"on_demand_capacity": {
			value: "1", want: "on-demand", swapsPool: true,
			seen: onInstances(func(i instance) ec2sim.Lifecycle { return i.Lifecycle }),
		},
		"on_demand_percent": {
			value: "1%", want: "on-demand", swapsPool: true,
			seen: onInstances(func(i instance) ec2sim.Lifecycle { return i.Lifecycle }),
		},
		"capacity_unit": {value: "vcpu", want: "2", seen: onInstances(func(i instance) float64 { return i.Weight })},
		"lifetime": {value: "one-time", want: oneTime, fixed: true, seen: onAll(
			onFleets(func(f fleet) string { return f.Type }), onRequests(func(q request) string { return q.Type }))},
		"interruption_behavior": {value: "stop", seen: onInstances(func(i instance) ec2sim.Behavior { return i.Behavior })},
		"valid_from": {value: "2000-01-01T00:00:05Z", seen: onAll(
			onFleets(func(f fleet) string { return stamp(f.ValidFrom) }), onRequests(func(q request) string { return stamp(q.ValidFrom) }))},
		"valid_until": {value: "2050-01-01T00:00:00Z", seen: onAll(
			onFleets(func(f fleet) string { return stamp(f.ValidUntil) }), onRequests(func(q request) string { return stamp(q.ValidUntil) }))},
		"terminate_on_expiry": {
			base: settings{"valid_until": "2050-01-01"}, value: "true",
			seen: onFleets(func(f fleet) bool { return f.TerminateOnExpiry }),
		},
		"tags": {value: "{k: '007'}", want: "007", seen: onAll(
			onFleets(func(f fleet) string { return f.Tags["k"] }), onRequests(func(q request) string { return q.Tags["k"] }),
			onInstances(func(i instance) string { return i.Tags["k"] }), tagOnVolumes("k"))},
		"volume_tags":  {base: settings{"tags": "{k: general}"}, value: "{k: special}", want: "special", seen: tagOnVolumes("k")},
		"launch_group": {value: "together", seen: onRequests(func(q request) string { return q.LaunchGroup })},
		"zone_group":   {value: "near", seen: onRequests(func(q request) string { return q.ZoneGroup })},
		"state":        {base: stops, value: "stopped", seen: onInstances(func(i instance) ec2sim.InstanceState { return i.State })},
		"elastic_ips": {value: elasticIP, seen: func(s *scene) []string {
			return each(s.instances, func(i instance) string {
				return list(each(lists.Filter(s.addresses, func(a ec2sim.Address) bool { return a.InstanceID == i.ID }), func(a ec2sim.Address) string { return a.ID }))
			})
		}},

		"max_runtime":              {base: job, value: "6h"},
		"max_hourly_cost":          {value: "12.5"},
		"availability":             {value: "99%"},
		"on_drift":                 {value: "report"},
		"rollout.surge":            {value: "3"},
		"rollout.ready":            {value: "running"},
		"rollout.deadline":         {value: "1h"},
		"rollout.max_instance_age": {value: "720h"},
		"drain.timeout":            {value: "30s"},
		"fallback.after":           {base: fallback, value: "10m"},
		"fallback.max_capacity":    {base: fallback, value: "2"},
	}
}

// scalingProbes call for no more than the capacity, so that the field alone is tried.
func scalingProbes() map[string]probe {
	bounded := settings{"scaling.max": "1"}
	window := bounded.with(settings{"scaling.schedule.from": "07:30", "scaling.schedule.to": "20:00", "scaling.schedule.capacity": "1"})
	queue := bounded.with(settings{"scaling.metrics.cloudwatch.namespace": "AWS/SQS", "scaling.metrics.cloudwatch.name": "Waiting"})
	total := queue.with(settings{"scaling.metrics.per_unit": "1"})
	return map[string]probe{
		"max":                {base: bounded, value: "5"},
		"scale_in_after":     {base: bounded, value: "0s"},
		"schedule.days":      {base: window, value: "[sat, sun]"},
		"schedule.from":      {base: window, value: "8:00"},
		"schedule.to":        {base: window, value: "24:00"},
		"schedule.time_zone": {base: window, value: "Asia/Kolkata"},
		"schedule.capacity":  {base: window, value: "0"},

		"metrics.prometheus": {base: bounded.with(settings{"scaling.metrics.prometheus": "up", "scaling.metrics.per_unit": "1"}), value: "sum(up)", lacksSample: true},
		"metrics.per_unit":   {base: total, value: "0.5", lacksSample: true},
		"metrics.target":     {base: queue.with(settings{"scaling.metrics.target": "60"}), value: "70", lacksSample: true},

		"metrics.cloudwatch.namespace":  {base: total, value: "CI", lacksSample: true},
		"metrics.cloudwatch.name":       {base: total, value: "Running", lacksSample: true},
		"metrics.cloudwatch.dimensions": {base: total, value: "{k: 8080}", lacksSample: true},
		"metrics.cloudwatch.statistic":  {base: total, value: "maximum", lacksSample: true},
	}
}

func fleetProbes() map[string]probe {
	return map[string]probe{
		"iam_fleet_role":      {value: fleetRole + "-2", seen: onFleets(func(f fleet) string { return f.Role })},
		"allocation_strategy": {value: "diversified", seen: onFleets(func(f fleet) string { return f.Strategy })},
		"on_demand_strategy":  {value: "prioritized", seen: onFleets(func(f fleet) string { return f.OnDemandStrategy })},
		"pools_to_use": {
			base: settings{"fleet.allocation_strategy": "lowest-price"}, value: "2",
			seen: onFleets(func(f fleet) int { return f.PoolsToUse }),
		},
		"replace_unhealthy":  {value: "true", seen: onFleets(func(f fleet) bool { return f.ReplaceUnhealthy })},
		"capacity_rebalance": {value: "true", want: "launch-before-terminate", seen: onFleets(func(f fleet) string { return f.RebalanceStrategy })},
		"rebalance_delay": {
			base: settings{"fleet.capacity_rebalance": "true"}, value: "5m0s",
			seen: onFleets(func(f fleet) time.Duration { return f.RebalanceDelay }),
		},
		"rebalance_strategy": {
			base: settings{"fleet.capacity_rebalance": "true"}, value: "launch",
			seen: onFleets(func(f fleet) string { return f.RebalanceStrategy }),
		},
		"tags":            {base: settings{"tags": "{k: general}"}, value: "{k: special}", want: "special", seen: onFleets(func(f fleet) string { return f.Tags["k"] })},
		"max_total_price": {value: "3.5", seen: onFleets(func(f fleet) float64 { return f.MaxTotalPrice })},
		"target_groups":   {value: targetGroup, seen: onInstances(func(i instance) string { return list(i.TargetGroups) })},
		"load_balancers":  {value: "demo", seen: onInstances(func(i instance) string { return list(i.LoadBalancers) })},
	}
}

// poolProbes are for the fields that both the spec and an entry of pools have.
// Their bases move to the same place, under parent.
func poolProbes(parent, address string) map[string]probe {
	all := map[string]probe{
		"instance_types": {value: "c5.large", swapsPool: true, seen: onInstances(func(i instance) string { return i.InstanceType })},
		"subnets":        {base: settings{"subnets": subnetA}, value: subnetC, swapsPool: true, seen: onInstances(func(i instance) string { return i.Subnet })},
		"zones":          {base: settings{"zones": "us-east-1a"}, value: "us-east-1c", swapsPool: true, seen: onInstances(func(i instance) string { return i.Zone })},
		"max_price": {value: "0.75", seen: onAll(
			onPools(func(p ec2sim.Pool) float64 { return p.MaxPrice }), onRequests(func(q request) float64 { return q.MaxPrice }))},
	}
	for name, p := range launchProbes(address) {
		all["launch."+name] = p
	}
	for name, p := range requirementProbes() {
		all["instance_requirements."+name] = p
	}
	for name, p := range all {
		base := settings{"instance_types": ""}
		for path, value := range (settings{"instance_types": "m5.large"}).with(p.base) {
			base[parent+path] = value
		}
		p.base = base
		all[name] = p
	}
	return all
}

func launchProbes(address string) map[string]probe {
	userData := onInstances(func(i instance) string { return i.UserData })
	metadata := func(get func(ec2sim.Metadata) string) witness {
		return onInstances(func(i instance) string { return get(i.Metadata) })
	}
	cpu := settings{"instance_types": "m5.2xlarge", "launch.cpu_options.core_count": "4", "launch.cpu_options.threads_per_core": "2"}
	all := map[string]probe{
		"image":    {value: image2, seen: onInstances(func(i instance) string { return i.Image })},
		"key_name": {value: "demo", seen: onInstances(func(i instance) string { return i.KeyName })},
		"instance_profile": {
			value: "demo", want: "arn:aws:iam::123456789012:instance-profile/demo",
			seen: onInstances(func(i instance) string { return i.InstanceProfile }),
		},
		"security_groups":    {value: group2, seen: onInstances(func(i instance) string { return list(i.SecurityGroups) })},
		"public_ip":          {value: "false", seen: onInstances(func(i instance) bool { return i.PublicIP != "" })},
		"private_ip":         {base: settings{"subnets": subnetA}, value: address, seen: onInstances(func(i instance) string { return i.PrivateIP })},
		"ipv6_address_count": {base: settings{"subnets": subnetA}, value: "2", seen: onInstances(func(i instance) int { return len(i.IPv6) })},
		"user_data":          {value: "echo é", seen: userData},
		"user_data_base64":   {value: "H4sA/w==", want: "\x1f\x8b\x00\xff", seen: userData},
		"user_data_redacted": {value: "4 bytes"},
		"monitoring":         {value: "true", seen: onInstances(func(i instance) bool { return i.Monitoring })},
		"ebs_optimized":      {value: "true", seen: onInstances(func(i instance) bool { return i.EBSOptimized })},
		"placement_group":    {value: "demo", seen: onInstances(func(i instance) string { return i.PlacementGroup })},
		"tenancy":            {value: "dedicated", seen: onInstances(func(i instance) string { return i.Tenancy })},
		"cpu_credits":        {base: settings{"instance_types": "t3.medium"}, value: "standard", seen: onInstances(func(i instance) string { return i.CPUCredits })},
		"source_dest_check":  {value: "false", seen: onInstances(func(i instance) bool { return i.SourceDestCheck })},

		"cpu_options.core_count":       {base: cpu, value: "2", seen: onInstances(func(i instance) int { return i.CoreCount })},
		"cpu_options.threads_per_core": {base: cpu, value: "1", seen: onInstances(func(i instance) int { return i.ThreadsPerCore })},

		"metadata.tokens":        {base: settings{"launch.metadata.tokens": "optional"}, value: "required", seen: metadata(func(m ec2sim.Metadata) string { return m.Tokens })},
		"metadata.hop_limit":     {value: "7", seen: onInstances(func(i instance) int { return i.Metadata.HopLimit })},
		"metadata.enabled":       {value: "false", want: "disabled", seen: metadata(func(m ec2sim.Metadata) string { return m.Endpoint })},
		"metadata.instance_tags": {value: "true", want: "enabled", seen: metadata(func(m ec2sim.Metadata) string { return m.Tags })},
		"metadata.ipv6":          {value: "true", want: "enabled", seen: metadata(func(m ec2sim.Metadata) string { return m.IPv6 })},
	}
	for n, disk := range []string{"root_volume.", "volumes."} {
		for name, p := range diskProbes(n, "launch."+disk) {
			all[disk+name] = p
		}
	}
	return all
}

func diskProbes(n int, at string) map[string]probe {
	type volume = ec2sim.Volume
	base := settings{at + "size_gib": "30", at + "type": "gp3"}
	if n > 0 {
		base[at+"device"] = "/dev/xvdb"
	}
	return map[string]probe{
		"device":     {base: base, value: "/dev/xvdc", seen: onDisks(n, func(v volume) string { return v.Device })},
		"size_gib":   {base: base, value: "45", seen: onDisks(n, func(v volume) int { return v.SizeGiB })},
		"type":       {base: base, value: "standard", seen: onDisks(n, func(v volume) string { return v.Type })},
		"iops":       {base: base, value: "4000", seen: onDisks(n, func(v volume) int { return v.IOPS })},
		"throughput": {base: base, value: "250", seen: onDisks(n, func(v volume) int { return v.Throughput })},
		"encrypted":  {base: base, value: "true", seen: onDisks(n, func(v volume) bool { return v.Encrypted })},
		"kms_key": {
			base: base.with(settings{at + "encrypted": "true"}), value: "alias/disks",
			seen: onDisks(n, func(v volume) string { return v.KMSKey }),
		},
		"delete_on_termination": {base: base, value: "false", seen: onDisks(n, func(v volume) bool { return v.DeleteOnTermination })},
		"snapshot":              {base: base, value: "snap-00000000000000001", seen: onDisks(n, func(v volume) string { return v.Snapshot })},
		"persistent":            {base: base, value: "true", seen: hasTheOneCreatedVolume},
		"instance_store": {
			base:  settings{"instance_types": "m5d.large", at + "device": "/dev/xvdb", at + "instance_store": "ephemeral0"},
			value: "ephemeral1", want: "[{/dev/xvdb ephemeral1}]",
			seen: onInstances(func(i instance) []ec2sim.InstanceStoreDisk { return i.InstanceStore }),
		},
	}
}

func requirementProbes() map[string]probe {
	base := settings{"instance_types": "", "instance_requirements.vcpus.min": "2", "instance_requirements.memory_mib.min": "4096"}
	all := map[string]probe{}
	for name, try := range map[string]struct{ value, param string }{
		"vcpus.min":                         {"8", "VCpuCount.Min"},
		"vcpus.max":                         {"4", "VCpuCount.Max"},
		"memory_mib.min":                    {"32768", "MemoryMiB.Min"},
		"memory_mib.max":                    {"8192", "MemoryMiB.Max"},
		"cpu_manufacturers":                 {"amd", "CpuManufacturer"},
		"generations":                       {"previous", "InstanceGeneration"},
		"allowed_types":                     {"r5.*", "AllowedInstanceType"},
		"excluded_types":                    {"c*", "ExcludedInstanceType"},
		"burstable":                         {"required", "BurstablePerformance"},
		"bare_metal":                        {"included", "BareMetal"},
		"local_storage":                     {"required", "LocalStorage"},
		"accelerator_count.min":             {"1", "AcceleratorCount.Min"},
		"accelerator_count.max":             {"0", "AcceleratorCount.Max"},
		"accelerator_types":                 {"gpu", "AcceleratorType"},
		"accelerator_manufacturers":         {"nvidia", "AcceleratorManufacturer"},
		"accelerator_names":                 {"t4", "AcceleratorName"},
		"spot_max_percent_over_lowest":      {"0", "SpotMaxPricePercentageOverLowestPrice"},
		"on_demand_max_percent_over_lowest": {"35", "OnDemandMaxPricePercentageOverLowestPrice"},
	} {
		all[name] = probe{base: base, value: try.value, seen: inRequirements(try.param)}
	}
	return all
}
