package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Resolution is a spec held against what EC2 has.
type Resolution struct {
	// Resolved has the pools, ordered by instance type and then by zone, with every alias pinned.
	// With faults it is as close to the spec as EC2 allows, so that it can describe what already runs.
	Resolved *statepb.Resolved
	// Faults are the reasons to refuse the spec as a new one.
	Faults Faults
	// Notes say what is accepted and may surprise, such as a pool that is left out.
	Notes []string
}

// Resolve checks a spec against what EC2 has, and spells out its pools. Earlier, which may be nil,
// is what the request has now. It supplies what EC2 has since forgotten, so that no instance is outdated by that.
func Resolve(s *spotdv1.Spec, c *Catalog, earlier *statepb.Resolved) Resolution {
	r := resolver{s: s, c: c, earlier: earlier, subnetIn: map[string]string{}, pools: map[poolKey]pool{}, aliases: map[string]string{}}
	entries := entriesOf(s)
	if s.LaunchTemplate != nil {
		r.useTemplate(entries)
	}
	weighted := slices.ContainsFunc(entries, func(e entry) bool { return e.Weight != nil })
	for _, e := range entries {
		if weighted && e.Weight == nil {
			e.Weight = new(1.0)
		}
		r.expand(e)
	}
	r.leaveOutUnoffered()
	for _, e := range entries {
		r.checkGroups(e)
	}
	r.checkUnitPrices()
	for _, id := range s.ElasticIps {
		if !c.Addresses[id] {
			r.missing("spec.elastic_ips", "Elastic IP", id)
		}
	}
	resolved := r.result()
	r.checkOverrides(resolved)
	if s.LaunchTemplate != nil {
		r.faults = blameTemplate(r.faults)
	}
	return Resolution{resolved, r.faults, r.notes}
}

// ResolveAlike reports whether two specs differ in nothing that Resolve reads. It
// reads no capacity, tags or policies, except those that a pools entry has or inherits.
func ResolveAlike(a, b *spotdv1.Spec) bool {
	if a == b {
		return true
	}
	a, b = ShallowCopy(a), ShallowCopy(b)
	inherited := (*spotdv1.Pool)(nil).ProtoReflect().Descriptor().Fields()
	for _, f := range leaves {
		if top := f.Steps[0]; f.standing && top.Name() != "pools" && top.Name() != "elastic_ips" && (top.IsMap() || inherited.ByName(top.Name()) == nil) {
			a.ProtoReflect().Clear(top)
			b.ProtoReflect().Clear(top)
		}
	}
	if a.Fleet != nil && b.Fleet != nil {
		a.Fleet = ShallowCopy(a.Fleet)
		a.Fleet.Tags = b.Fleet.Tags
	}
	return proto.Equal(a, b)
}

type resolver struct {
	report
	s       *spotdv1.Spec
	c       *Catalog
	earlier *statepb.Resolved
	notes   []string
	// template has no Launch if the spec names none, or EC2 lacks it.
	template Template
	// vpc is the request's one VPC, and vpcOwner is what first put it there.
	vpc, vpcOwner string
	// subnetIn has the request's one subnet in each zone.
	subnetIn map[string]string
	pools    map[poolKey]pool
	aliases  map[string]string
}

// A poolKey is what EC2 tells pools apart by.
type poolKey struct {
	instanceType, requirements, zone string
	// oddSubnet is set for a subnet that is missing, or is not the first in its zone.
	oddSubnet string
}

type pool struct {
	*statepb.Pool
	blueprint *statepb.Blueprint
	entry     entry
}

const templatePath, launchPath = "spec.launch_template", "spec.launch."

func (r *resolver) missing(path, what, name string) {
	r.addf(path, "%s %s was not found in %s; check the spelling, the region and the account", what, name, r.s.GetRegion())
}

func (r *resolver) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.notes, note) {
		r.notes = append(r.notes, note)
	}
}

// expand adds an entry's types x places to the pools.
func (r *resolver) expand(e entry) {
	image := r.findImage(e)
	r.checkLaunch(e, image)
	places := r.placesOf(e)
	r.checkAddress(e, places)
	if e.InstanceRequirements != nil && r.c.Matches != nil && HasAmbiguousPrice(r.s) {
		if e = r.nameTypes(e, image, places); len(e.InstanceTypes) == 0 {
			return
		}
	}
	if e.InstanceRequirements != nil && e.Launch.CpuOptions != nil {
		r.notef("CPU options cannot be checked against the types that instance_requirements match, and EC2 launches none that they do not fit")
	}
	blueprint := r.blueprintOf(e, image)
	for _, name := range inherit(e.InstanceTypes, []string{""}) {
		weight := e.Weight
		if e.InstanceRequirements == nil {
			weight = r.checkType(e, name, image)
		}
		r.checkHibernation(e, name, image)
		for _, at := range places {
			key := poolKey{instanceType: name, requirements: fingerprint(e.InstanceRequirements), zone: at.zone}
			if r.subnetIn[at.zone] != at.subnet {
				key.oddSubnet = at.subnet
			}
			r.add(key, pool{
				blueprint: r.keepRoot(blueprint, image, name, at.subnet, at.zone),
				entry:     e,
				Pool: &statepb.Pool{
					InstanceType: name, Subnet: at.subnet, Zone: at.zone,
					Weight: weight, Priority: e.Priority, MaxPrice: e.GetMaxPrice(),
					SourceDestCheck: e.Launch.SourceDestCheck, Tags: e.Tags,
				},
			})
		}
	}
}

func (r *resolver) add(key poolKey, p pool) {
	first, repeated := r.pools[key]
	switch {
	case !repeated:
		r.pools[key] = p
	case !proto.Equal(first.Pool, p.Pool) || !proto.Equal(first.blueprint, p.blueprint):
		r.addf(p.entry.path, "%s and %s both have %s in %s, with different settings; keep it in one of them",
			first.entry.path, p.entry.path, cmp.Or(p.InstanceType, "the same instance types"), cmp.Or(p.Subnet, p.Zone, "the default VPC"))
	}
}

func (r *resolver) blueprintOf(e entry, image Image) *statepb.Blueprint {
	b := &statepb.Blueprint{Template: r.template.Ref, Requirements: e.InstanceRequirements}
	if r.s.LaunchTemplate != nil {
		return b
	}
	b.Launch = ShallowCopy(e.Launch)
	b.Launch.Image, b.Launch.SourceDestCheck = new(cmp.Or(image.ID, e.Launch.GetImage())), nil
	b.Launch.Volumes = lists.Filter(b.Launch.Volumes, func(v *spotdv1.Volume) bool { return !v.GetPersistent() })
	if b.Launch.RootVolume != nil {
		sameImage := func(was *statepb.Blueprint) bool {
			return was.RootDevice != "" && was.Launch.GetImage() == b.Launch.GetImage()
		}
		b.RootDevice = cmp.Or(image.RootDevice, lists.Find(r.earlier.GetBlueprints(), sameImage).GetRootDevice())
	}
	return b
}

// typeOf returns the type that an entry's pool launches, given the name that the pool has, and the path at which it is written.
// It is empty if requirements choose it, or nothing does.
func (r *resolver) typeOf(e entry, name string) (instanceType, path string) {
	if name == "" && e.InstanceRequirements == nil {
		return r.template.InstanceType, templatePath
	}
	return name, e.at("instance_types")
}

// checkType returns the weight of a named type, or of the template's if the pool names none.
func (r *resolver) checkType(e entry, named string, image Image) *float64 {
	name, path := r.typeOf(e, named)
	if name == "" {
		if r.template.Launch != nil {
			r.addf(e.path+".instance_types", "is required, since launch_template gives no instance type; list some, or give instance_requirements")
		}
		return r.weightOfUnknown(e, named)
	}
	t, ok := r.c.InstanceTypes[name]
	if !ok {
		r.addf(path, "instance type %s was not found in %s; check the spelling, or use another type", name, r.s.GetRegion())
		return r.weightOfUnknown(e, named)
	}
	if image.ID != "" && !slices.Contains(t.Architectures, image.Architecture) {
		r.addf(path, "%s runs %s, but image %s is %s; use another type, or give this one a pools entry with its own launch.image",
			name, strings.Join(t.Architectures, " or "), image.ID, image.Architecture)
	}
	if e.Launch.CpuCredits != spotdv1.CpuCredits_CPU_CREDITS_UNSPECIFIED && !t.Burstable {
		r.addf(e.at("launch", "cpu_credits"), "%s in instance_types is not burstable; set cpu_credits only in a pools entry of burstable types", name)
	}
	r.checkCPUOptions(e, name, t)
	if countsResources(r.s) {
		return resourcesOf(r.s, t)
	}
	return e.Weight
}

// weightOfUnknown returns the weight of a type whose size EC2 does not tell.
func (r *resolver) weightOfUnknown(e entry, name string) *float64 {
	was := lists.Find(r.earlier.GetPools(), func(p *statepb.Pool) bool { return p.InstanceType == name })
	if was != nil && countsResources(r.s) {
		return was.Weight
	}
	return e.Weight
}

// ShareOverride reports whether one override with a list of places can stand for two pools with requirements.
func ShareOverride(a, b *statepb.Pool) bool {
	return a.Blueprint == b.Blueprint && a.MaxPrice == b.MaxPrice && maps.Equal(a.Tags, b.Tags) &&
		(a.Subnet == "") == (b.Subnet == "") && (a.Zone == "") == (b.Zone == "")
}

func (r *resolver) checkOverrides(resolved *statepb.Resolved) {
	var overrides []*statepb.Pool
	for _, p := range resolved.Pools {
		if resolved.Blueprints[p.Blueprint].Requirements != nil && !slices.ContainsFunc(overrides, func(o *statepb.Pool) bool { return ShareOverride(o, p) }) {
			overrides = append(overrides, p)
		}
	}
	if len(overrides) > MaxRequirements {
		r.addf("spec.pools", "has %d different combinations of instance_requirements, launch, tags and max_price, and EC2 allows %d; merge some", len(overrides), MaxRequirements)
	}
}

func (r *resolver) sortedKeys() []poolKey {
	return slices.SortedFunc(maps.Keys(r.pools), func(a, b poolKey) int {
		return cmp.Or(cmp.Compare(a.instanceType, b.instanceType), cmp.Compare(a.requirements, b.requirements),
			cmp.Compare(a.zone, b.zone), cmp.Compare(a.oddSubnet, b.oddSubnet))
	})
}

// blueprintIndexes has the index of each distinct blueprint of one Resolved, by its fingerprint.
type blueprintIndexes map[string]int32

// add returns the index of a blueprint, which it first appends if there is none like it.
func (indexes blueprintIndexes) add(to *statepb.Resolved, b *statepb.Blueprint) int32 {
	content := fingerprint(b)
	if _, ok := indexes[content]; !ok {
		indexes[content] = int32(len(to.Blueprints))
		to.Blueprints = append(to.Blueprints, b)
	}
	return indexes[content]
}

func (r *resolver) result() *statepb.Resolved {
	out := &statepb.Resolved{ImageAliases: r.aliases}
	indexes := blueprintIndexes{}
	for _, key := range r.sortedKeys() {
		p := r.pools[key]
		p.Blueprint = indexes.add(out, p.blueprint)
		out.Pools = append(out.Pools, p.Pool)
	}
	// The parts still point into the spec and the catalog.
	clone := proto.CloneOf(out)
	for i, b := range clone.Blueprints {
		shareUserData(b.Launch, out.Blueprints[i].Launch)
	}
	return clone
}
