package inspect

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
)

// A flatPool is one instance type in one place, as EC2 lists it.
type flatPool struct {
	instanceType string
	place        conv.Place
	// settings has the rest: no types, subnets or zones.
	settings *spotdv1.Pool
	tags     launchTags
}

func (p flatPool) equals(other flatPool) bool {
	return p.instanceType == other.instanceType && p.place == other.place && proto.Equal(p.settings, other.settings) &&
		maps.Equal(p.tags.instances, other.tags.instances) && maps.Equal(p.tags.volumes, other.tags.volumes)
}

// mayHold reports whether an instance has the pool's type and place.
func (p flatPool) mayHold(i *cloud.Instance) bool {
	return cmp.Or(p.instanceType, i.Type) == i.Type && cmp.Or(p.place.Subnet, i.Subnet) == i.Subnet && cmp.Or(p.place.Zone, i.Zone) == i.Zone
}

// compactPools writes pools into a spec as a person would: as lists of types and places,
// with what all of them share at the top.
func compactPools(s *spotdv1.Spec, pools []flatPool) {
	slices.SortStableFunc(pools, func(a, b flatPool) int { return cmp.Compare(a.instanceType, b.instanceType) })
	var byType []*spotdv1.Pool
	for _, p := range pools {
		entry := proto.CloneOf(p.settings)
		entry.InstanceTypes = conv.Distinct([]string{p.instanceType})
		entry.Subnets, entry.Zones = conv.Distinct([]string{p.place.Subnet}), conv.Distinct([]string{p.place.Zone})
		byType = mergePool(byType, entry, "subnets")
	}
	var byZone, entries []*spotdv1.Pool
	for _, entry := range byType {
		byZone = mergePool(byZone, entry, "zones")
	}
	for _, entry := range byZone {
		entries = mergePool(entries, entry, "instance_types")
	}
	if len(entries) == 0 {
		return
	}

	if entries[0].Launch != nil {
		s.Launch = &spotdv1.Launch{}
		spec.MoveShared(s.Launch, lists.Map(entries, (*spotdv1.Pool).GetLaunch))
		s.Launch = conv.NonEmpty(s.Launch)
		for _, entry := range entries {
			entry.Launch = conv.NonEmpty(entry.Launch)
		}
	}
	spec.MoveShared(s, entries)
	if len(entries) > 1 || proto.Size(entries[0]) > 0 {
		s.Pools = entries
	}
}

// mergePool adds an entry to one that differs from it only in the named list, or
// else appends it. An empty list means "any", and so joins with nothing.
func mergePool(entries []*spotdv1.Pool, entry *spotdv1.Pool, name protoreflect.Name) []*spotdv1.Pool {
	from := entry.ProtoReflect()
	fields := from.Descriptor().Fields()
	list := fields.ByName(name)
	for _, candidate := range entries {
		to := candidate.ProtoReflect()
		alike := to.Has(list) == from.Has(list)
		for i := 0; alike && i < fields.Len(); i++ {
			alike = fields.Get(i) == list || spec.SameField(to, from, fields.Get(i))
		}
		if alike {
			candidate.InstanceTypes = conv.Distinct(append(candidate.InstanceTypes, entry.InstanceTypes...))
			candidate.Subnets = conv.Distinct(append(candidate.Subnets, entry.Subnets...))
			candidate.Zones = conv.Distinct(append(candidate.Zones, entry.Zones...))
			return entries
		}
	}
	return append(entries, entry)
}
