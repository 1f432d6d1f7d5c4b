package spec

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// A Route is how a field's value takes effect.
type Route int

// The routes. The zero Route means that the table lacks the field.
const (
	Sent        Route = iota + 1 // in the call that creates or modifies the EC2 object
	AfterLaunch                  // by spotd, on each instance once it exists
	Own                          // spotd's own; EC2 never sees it
	Refused                      // Validate refuses the field by name
)

func (r Route) String() string {
	return [...]string{"no route", "sent", "after launch", "spotd's own", "refused"}[r]
}

// A Rule is what becomes of one field under one kind.
type Rule struct {
	Route Route
	// Effect is what a change takes. It is unset if the field is refused.
	Effect spotdv1.Effect
	// Reason says why the field is refused, and what to do.
	Reason string
	// Instead is a kind that carries the refused field, if any does.
	Instead spotdv1.Kind
}

// A Field is one leaf of the spec: a value, a list of values or a map.
type Field struct {
	// Path has no indexes, as in "pools.launch.volumes.size_gib".
	Path string
	// Steps lead from Spec to the leaf, which is the last of them.
	Steps []protoreflect.FieldDescriptor
	row
}

// Routes returns every leaf of the spec, in the order of the proto.
func Routes() []Field { return slices.Clone(leaves) }

// Kinds returns the kinds of request.
func Kinds() []spotdv1.Kind { return []spotdv1.Kind{ec2Fleet, spotFleet, spotInstance} }

const (
	ec2Fleet     = spotdv1.Kind_KIND_EC2_FLEET
	spotFleet    = spotdv1.Kind_KIND_SPOT_FLEET
	spotInstance = spotdv1.Kind_KIND_SPOT_INSTANCE

	local    = spotdv1.Effect_EFFECT_LOCAL
	modify   = spotdv1.Effect_EFFECT_MODIFY
	roll     = spotdv1.Effect_EFFECT_ROLL
	newGroup = spotdv1.Effect_EFFECT_NEW_GROUP
)

type row struct {
	ec2Fleet, spotFleet, spotInstance Rule
	// implied spells the value that EC2 cannot tell from an unset field.
	implied string
	// standing marks capacity, tags and policies, which an undo leaves alone. It covers a whole top-level field.
	standing bool
}

// Rule returns the field's rule under a kind.
func (r row) Rule(kind spotdv1.Kind) Rule {
	switch kind {
	case spotFleet:
		return r.spotFleet
	case spotInstance:
		return r.spotInstance
	default:
		return r.ec2Fleet
	}
}

func (r row) implying(value string) row { r.implied = value; return r }
func (r row) stands() row               { r.standing = true; return r }

func sent(e spotdv1.Effect) Rule        { return Rule{Route: Sent, Effect: e} }
func afterLaunch(e spotdv1.Effect) Rule { return Rule{Route: AfterLaunch, Effect: e} }
func refused(reason string) Rule        { return Rule{Route: Refused, Reason: reason} }

func onlyOn(kind spotdv1.Kind, reason string) Rule {
	return Rule{Route: Refused, Reason: reason + "; remove it, or use kind " + nameOf(kind), Instead: kind}
}

func byKind(ec2Fleet, spotFleet, spotInstance Rule) row {
	return row{ec2Fleet: ec2Fleet, spotFleet: spotFleet, spotInstance: spotInstance}
}

func always(r Rule) row { return byKind(r, r, r) }

func fleetsOnly(e spotdv1.Effect, reason string) row {
	return byKind(sent(e), sent(e), onlyOn(ec2Fleet, reason))
}

// table names every leaf, so that a field added to the proto has no route until
// someone chooses one. A field of a pools entry has the row of the spec's field
// of that name, unless it has its own.
func table() map[string]row {
	rows := map[string]row{}
	add := func(r row, parent, names string) {
		for name := range strings.FieldsSeq(names) {
			rows[join(parent, name)] = r
		}
	}
	const notAFleet = "a Spot Instance request has no fleet settings"
	// spotcli stop and start get this answer too, so it cannot say to remove a line.
	const neverStops = "a fleet has no state, since EC2 lets nobody stop and start its instances; scale it to 0 to end them, or use kind spot-instance for instances that stop and start"
	var (
		noState      = Rule{Route: Refused, Reason: neverStops, Instead: spotInstance}
		launch       = byKind(sent(roll), sent(roll), sent(newGroup))
		fleet        = fleetsOnly(newGroup, notAFleet)
		policy       = always(Rule{Route: Own, Effect: local}).stands()
		price        = byKind(sent(modify), sent(modify), sent(newGroup))
		requirements = fleetsOnly(roll, "a Spot Instance request needs a named instance type")
		ungrouped    = onlyOn(spotInstance, "fleets have no launch groups or zone groups")
		noRole       = onlyOn(spotFleet, "only a Spot Fleet acts with a role of yours")
		noClassic    = onlyOn(spotFleet, "only a Spot Fleet joins Classic Load Balancers")
	)

	add(always(sent(newGroup)), "", "kind region lifetime interruption_behavior valid_from valid_until")
	add(always(sent(modify)).stands(), "", "capacity")
	add(fleetsOnly(modify, "a Spot Instance request cannot launch on-demand instances").implying("0").stands(), "", "on_demand_capacity on_demand_percent")
	add(fleetsOnly(newGroup, "a Spot Instance request always counts as one unit"), "", "capacity_unit")
	add(fleetsOnly(newGroup, "a Spot Instance request leaves its instance running when it expires").implying("false"), "", "terminate_on_expiry")
	add(price.stands(), "", "max_price")
	add(byKind(ungrouped, ungrouped, sent(newGroup)), "", "launch_group zone_group")
	add(byKind(sent(modify), sent(modify), afterLaunch(modify)).stands(), "", "tags")
	add(always(afterLaunch(modify)).stands(), "", "volume_tags")
	add(byKind(sent(modify), sent(modify), afterLaunch(modify)), "pools", "tags")
	add(fleetsOnly(modify, notAFleet), "fleet", "tags")
	add(policy, "", "on_drift rollout.surge rollout.ready rollout.deadline drain.timeout fallback.after fallback.max_capacity availability")
	add(policy, "", "rollout.max_instance_age scaling.max scaling.scale_in_after max_runtime max_hourly_cost")
	add(byKind(noState, noState, afterLaunch(modify)).stands(), "", "state")
	add(always(afterLaunch(modify)).stands(), "", "elastic_ips")
	add(policy, "scaling.schedule", "days from to time_zone capacity")
	add(policy, "scaling.metrics", "prometheus per_unit target")
	add(policy, "scaling.metrics.cloudwatch", "namespace name dimensions statistic")

	add(always(sent(modify)), "", "instance_types subnets zones")
	add(price, "pools", "max_price")
	add(fleetsOnly(newGroup, "a Spot Instance request always counts as one unit").implying("1"), "pools", "weight")
	add(fleetsOnly(modify, "Spot Instance requests are spread over the pools in turn"), "pools", "priority")
	add(requirements, "instance_requirements", `vcpus.min vcpus.max memory_mib.min memory_mib.max cpu_manufacturers
		generations allowed_types excluded_types burstable bare_metal local_storage accelerator_count.min
		accelerator_count.max accelerator_types accelerator_manufacturers accelerator_names
		spot_max_percent_over_lowest on_demand_max_percent_over_lowest`)

	add(launch, "launch", `image key_name instance_profile security_groups public_ip private_ip ipv6_address_count
		user_data user_data_base64 monitoring ebs_optimized placement_group tenancy`)
	const ebs = "size_gib type iops throughput encrypted kms_key delete_on_termination"
	add(launch, "launch.root_volume", ebs)
	add(launch, "launch.volumes", ebs+" device snapshot instance_store")
	add(byKind(afterLaunch(roll), afterLaunch(roll), afterLaunch(newGroup)), "launch.volumes", "persistent")
	add(always(refused("a root volume cannot move to another instance; list a further disk under volumes, or use interruption_behavior stop")),
		"launch.root_volume", "persistent")
	add(always(refused("a persistent volume follows its instance into any pool; list it under the spec's own launch.volumes")),
		"pools.launch.volumes", "persistent")
	add(always(refused("the image decides this for the root volume; remove it, or list a further disk under volumes")),
		"launch.root_volume", "device snapshot instance_store")
	add(always(refused("this only stands for user data that the reader may not see; put the real user_data in its place")),
		"launch", "user_data_redacted")
	add(byKind(sent(roll), sent(roll), afterLaunch(newGroup)), "launch", "cpu_credits")
	add(always(afterLaunch(modify)), "launch", "source_dest_check")
	// A Spot Instance request carries these only if RunInstances makes it: see checkRunInstances.
	add(launch, "launch.metadata", "tokens hop_limit enabled instance_tags ipv6")
	add(launch, "launch.cpu_options", "core_count threads_per_core")
	add(launch, "launch_template", "name id version")

	add(fleet, "fleet", "allocation_strategy pools_to_use rebalance_delay max_total_price")
	add(fleet.implying("lowest-price"), "fleet", "on_demand_strategy")
	add(fleet.implying("launch-before-terminate"), "fleet", "rebalance_strategy")
	add(fleet.implying("false"), "fleet", "replace_unhealthy capacity_rebalance")
	add(byKind(noRole, sent(newGroup), noRole), "fleet", "iam_fleet_role")
	add(byKind(noClassic, sent(newGroup), noClassic), "fleet", "load_balancers")
	add(byKind(afterLaunch(newGroup), sent(newGroup), onlyOn(ec2Fleet, notAFleet)), "fleet", "target_groups")
	return rows
}

var leaves, rows = layOutTable()

func layOutTable() ([]Field, map[string]row) {
	var fields []Field
	rows := table()
	var descend func(protoreflect.MessageDescriptor, Field)
	descend = func(md protoreflect.MessageDescriptor, parent Field) {
		for fd := range fieldsOf(md) {
			f := Field{Path: join(parent.Path, string(fd.Name())), Steps: append(slices.Clip(parent.Steps), fd)}
			if !isLeaf(fd) {
				descend(fd.Message(), f)
				continue
			}
			if _, ok := rows[f.Path]; !ok {
				rows[f.Path] = rows[strings.TrimPrefix(f.Path, "pools.")]
			}
			f.row = rows[f.Path]
			fields = append(fields, f)
		}
	}
	descend(new(spotdv1.Spec).ProtoReflect().Descriptor(), Field{})
	return fields, rows
}
