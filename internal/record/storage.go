package record

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// The states of a persistent volume.
const (
	VolumeCreating  = statepb.VolumeState_VOLUME_STATE_CREATING
	VolumeAvailable = statepb.VolumeState_VOLUME_STATE_AVAILABLE
	VolumeAttached  = statepb.VolumeState_VOLUME_STATE_ATTACHED
	VolumeLost      = statepb.VolumeState_VOLUME_STATE_LOST
)

// Storage is the persistent volumes of a draft. Those of one instance make up a
// slot, which has one holder at a time, and passes on once that has ended.
type Storage struct {
	*statepb.Storage
	draft *Draft
}

// StorageOf returns the persistent volumes of a request, which may have none.
func StorageOf(d *Draft) Storage { return Storage{d.Progress.Storage, d} }

// HasVolumes reports whether the request has persistent volumes, or may come to.
func (r *Record) HasVolumes() bool {
	return len(r.Progress.Storage.GetSlots()) > 0 || len(spec.PersistentVolumes(r.Desired.Request.Spec)) > 0 || len(spec.PersistentVolumes(r.InForce().Spec)) > 0
}

// VolumeTag returns the value of the tag by which a volume is found again.
func VolumeTag(slot int32, device string) string { return fmt.Sprint(slot, " ", device) }

// ParseVolumeTag is the reverse of [VolumeTag].
func ParseVolumeTag(value string) (slot int32, device string, ok bool) {
	_, err := fmt.Sscan(value, &slot, &device)
	return slot, device, err == nil && slot > 0
}

// Volumes yields each volume with its slot.
func (s Storage) Volumes(yield func(*statepb.Slot, *statepb.Volume) bool) {
	for _, slot := range s.GetSlots() {
		for _, v := range slot.Volumes {
			if !yield(slot, v) {
				return
			}
		}
	}
}

// Volume returns nil for a volume that is not the request's.
func (s Storage) Volume(id string) *statepb.Volume {
	for _, v := range s.Volumes {
		if v.Id == id {
			return v
		}
	}
	return nil
}

// VolumeAt returns nil if a slot, which may be nil, has no volume for a device.
func VolumeAt(slot *statepb.Slot, device string) *statepb.Volume {
	return lists.Find(slot.GetVolumes(), func(v *statepb.Volume) bool { return v.Device == device })
}

// SlotOf returns the slot that a member holds, or nil.
func (s Storage) SlotOf(m *Member) *statepb.Slot {
	return s.draft.slots[m.ID()]
}

// SetHolder gives a slot to an instance, or with an empty id, frees it.
func (s Storage) SetHolder(slot *statepb.Slot, id string) {
	delete(s.draft.slots, slot.Holder)
	if slot.Holder = id; id != "" {
		s.draft.slots[id] = slot
	}
}

// ForgetSlots drops the slots that match.
func (s Storage) ForgetSlots(matches func(*statepb.Slot) bool) {
	s.Slots = slices.DeleteFunc(s.Slots, matches)
	s.draft.slots = slotsByHolder(s.Storage)
}

func slotsByHolder(s *statepb.Storage) map[string]*statepb.Slot {
	slots := make(map[string]*statepb.Slot, len(s.GetSlots()))
	for _, slot := range s.GetSlots() {
		if slot.Holder != "" {
			slots[slot.Holder] = slot
		}
	}
	return slots
}

// AddSlot returns the slot with a number, which it first makes in a zone if there is none. With 0, it takes the lowest number that is free.
func (s Storage) AddSlot(number int32, zone string) *statepb.Slot {
	if slot := lists.Find(s.Slots, func(slot *statepb.Slot) bool { return slot.Number == number }); slot != nil {
		return slot
	}
	if number == 0 {
		number = 1
		for _, slot := range s.Slots {
			if slot.Number == number {
				number++
			}
		}
	}
	slot := &statepb.Slot{Number: number, Zone: zone}
	s.Slots = append(s.Slots, slot)
	slices.SortFunc(s.Slots, func(a, b *statepb.Slot) int { return cmp.Compare(a.Number, b.Number) })
	return slot
}

// AddVolume records a volume that has been created or found, in the place of any that the slot has for its device.
func (s Storage) AddVolume(slot *statepb.Slot, v *statepb.Volume, what string) {
	slot.Volumes = append(slices.DeleteFunc(slot.Volumes, func(old *statepb.Volume) bool { return old.Device == v.Device }), v)
	slices.SortFunc(slot.Volumes, func(a, b *statepb.Volume) int { return strings.Compare(a.Device, b.Device) })
	s.Emit(v, fmt.Sprintf("%s in %s, for %s", what, slot.Zone, v.Device))
}

// IsCreating reports whether the call that creates a slot's volume for a device is unsettled.
func (s Storage) IsCreating(slot int32, device string) bool {
	return slices.ContainsFunc(s.draft.Progress.Intents, func(i *statepb.Intent) bool {
		return i.GetVolume().GetSlot() == slot && i.GetVolume().Volume.GetDevice() == device
	})
}

// InOtherHands reports whether a volume is on an instance that is not the request's.
// Soon after a move, a stale read may show it on a member that has been forgotten.
func (s Storage) InOtherHands(v *statepb.Volume) bool {
	justMoved := v.LastHolder != "" && !s.draft.Passed(v.CallTime, MaxStaleness)
	return v.Instance != "" && v.Instance != v.LastHolder && s.draft.Member(v.Instance) == nil && !justMoved
}

// Forget drops a volume that is gone.
func (s Storage) Forget(v *statepb.Volume, what string) {
	const remembered = 100
	for _, slot := range s.Slots {
		slot.Volumes = slices.DeleteFunc(slot.Volumes, func(other *statepb.Volume) bool { return other == v })
	}
	s.Discarded = append(slices.Delete(s.Discarded, 0, max(0, len(s.Discarded)-remembered)), v.Id)
	s.Emit(v, what)
}

// Emit adds an event about a volume.
func (s Storage) Emit(v *statepb.Volume, what string) {
	s.draft.Emit(spotdv1.EventType_EVENT_TYPE_VOLUME, "%s %s", v.Id, what)
}

// Stranded reports whether the request can launch nothing in a slot's zone.
func (s Storage) Stranded(zone string) bool { return !s.draft.Active.zones[zone] }

// InService returns the slots that instances have, or are to get.
func (s Storage) InService() []*statepb.Slot {
	return lists.Filter(s.GetSlots(), func(slot *statepb.Slot) bool { return !slot.Shelved && !s.Stranded(slot.Zone) })
}

// Wanted returns what the spec says of a volume, or nil if it no longer has that device.
func (s Storage) Wanted(v *statepb.Volume) *spotdv1.Volume {
	return spec.WithDefaultSpeed(lists.Find(s.draft.Active.Volumes, func(want *spotdv1.Volume) bool { return want.GetDevice() == v.Device }))
}

// Unattachable reports whether no instance of the request can have a volume any more.
func (s Storage) Unattachable(slot *statepb.Slot, v *statepb.Volume) bool {
	return v.State == VolumeLost || s.Wanted(v) == nil || s.Stranded(slot.Zone)
}

// Discards reports whether a volume is to go, with its user's consent.
func (s Storage) Discards(slot *statepb.Slot, v *statepb.Volume) bool {
	consent := s.draft.Desired.DiskConsent
	return consent.GetAll() && s.draft.Deleting() || slices.Contains(consent.GetVolumes(), v.Id) && s.Unattachable(slot, v)
}

// Lacks reports whether a member has yet to be seen with all its persistent volumes.
func (s Storage) Lacks(m *Member) bool {
	return slices.ContainsFunc(s.draft.Active.Volumes, func(want *spotdv1.Volume) bool {
		v := VolumeAt(s.SlotOf(m), want.GetDevice())
		return v.GetState() != VolumeAttached || v.Instance != m.ID()
	})
}

// Queued reports whether a member waits for another to end and leave it a slot.
func (s Storage) Queued(m *Member) bool {
	return len(s.draft.Active.Volumes) > 0 && m.Live() && s.SlotOf(m) == nil &&
		slices.ContainsFunc(s.InService(), func(slot *statepb.Slot) bool { return slot.Zone == m.Instance.Zone })
}

// PinPools returns those of some pools that lie in the zone of the slot that a single instance would get. With no such slot, it returns them all.
func PinPools(storage *statepb.Storage, pools []*statepb.Pool) []*statepb.Pool {
	for _, shelved := range []bool{false, true} {
		for _, slot := range storage.GetSlots() {
			if inZone := PoolsIn(slot.Zone, pools); slot.Shelved == shelved && len(inZone) > 0 {
				return inZone
			}
		}
	}
	return pools
}

// PoolsIn returns those of some pools that lie in a zone.
func PoolsIn(zone string, pools []*statepb.Pool) []*statepb.Pool {
	return lists.Filter(pools, func(pool *statepb.Pool) bool { return pool.Zone == zone })
}
