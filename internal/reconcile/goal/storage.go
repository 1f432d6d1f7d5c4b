package goal

import (
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file says which instance gets which persistent volumes.

// updateSlots keeps as many slots in service as the request has instances, and deals out those that are free.
func updateSlots(d *record.Draft) {
	storage := record.StorageOf(d)
	if storage.Storage == nil {
		return
	}
	tidySlots(d)
	if len(d.Active.Volumes) == 0 || !storage.Searched || d.Deleting() {
		return
	}
	want := slotsWanted(d)
	serving := len(storage.InService())
	for _, slot := range slices.Backward(storage.InService()) {
		if serving > want && slot.Holder == "" {
			slot.Shelved, serving = true, serving-1
		}
	}
	for _, slot := range storage.Slots {
		if serving < want && slot.Shelved && !d.Active.Job() && !storage.Stranded(slot.Zone) {
			slot.Shelved, serving = false, serving+1
		}
	}
	for _, m := range d.Members {
		zone := m.Instance.Zone
		if !m.Live() || !m.Listed() || m.Retirement != record.NotRetired || storage.Stranded(zone) || storage.SlotOf(m) != nil {
			continue
		}
		slot := lists.Find(storage.InService(), func(slot *statepb.Slot) bool { return slot.Zone == zone && slot.Holder == "" })
		if slot == nil && serving < want && m.Current() {
			slot, serving = storage.AddSlot(0, zone), serving+1
		}
		if slot == nil {
			continue
		}
		if storage.SetHolder(slot, m.ID()); m.Readiness == record.Unready {
			m.Edit().StartTime = d.Stamp() // the time that it waited does not count towards its deadline
		}
	}
}

func slotsWanted(d *record.Draft) int {
	return int(record.Total(d.Progress.Target.Value)) + len(lists.Filter(d.Members, func(m *record.Member) bool { return m.Asleep }))
}

// tidySlots frees the slots whose holders have ended, and forgets the volumes and slots of which nothing is left.
func tidySlots(d *record.Draft) {
	storage := record.StorageOf(d)
	for _, slot := range storage.Slots {
		if holder := d.Member(slot.Holder); holder == nil || holder.Ended() {
			storage.SetHolder(slot, "")
		}
		for _, v := range slices.Clone(slot.Volumes) {
			// One that a stale read found just after its deletion, and that spotd could never tag, is no loss.
			if v.State == record.VolumeLost && (storage.Discards(slot, v) || v.LastHolder == "" && v.Tagging == nil) {
				storage.Forget(v, "is gone")
			}
		}
	}
	if !slices.ContainsFunc(d.Progress.Intents, func(i *statepb.Intent) bool { return i.GetVolume() != nil }) {
		storage.ForgetSlots(func(slot *statepb.Slot) bool {
			return len(slot.Volumes) == 0 && (slot.Holder == "" || len(d.Active.Volumes) == 0)
		})
	}
}

// AwaitsVolumes reports whether launches must wait, lest an instance get blank volumes: no read
// has looked for earlier ones yet, or some that are needed lie in a zone with no pool.
func AwaitsVolumes(d *record.Draft) bool {
	storage := record.StorageOf(d)
	if len(d.Active.Volumes) == 0 {
		return false
	}
	for slot, v := range storage.Volumes {
		if storage.Stranded(slot.Zone) && !storage.Discards(slot, v) {
			return len(storage.InService()) < slotsWanted(d)
		}
	}
	return !storage.Searched
}

// volumeReason returns why an instance has to go for the sake of persistent volumes, or 0.
func volumeReason(d *record.Draft, m *record.Member) spotdv1.RetireReason {
	storage := record.StorageOf(d)
	if storage.Storage == nil {
		return 0
	}
	if slot := storage.SlotOf(m); slot != nil {
		// spotd detaches nothing, so it takes a new instance to be rid of a volume.
		if slices.ContainsFunc(slot.Volumes, func(v *statepb.Volume) bool { return v.Instance == m.ID() && storage.Discards(slot, v) }) && !d.Active.Job() {
			return spotdv1.RetireReason_RETIRE_REASON_OUTDATED
		}
		return 0
	}
	serving, want := storage.InService(), slotsWanted(d)
	mayPassOn := func(slot *statepb.Slot) bool {
		return slot.Zone == m.Instance.Zone && mayMakeWay(d, d.Member(slot.Holder), m)
	}
	if len(d.Active.Volumes) > 0 && m.Live() && m.Listed() && want > 0 && len(serving) >= want && !slices.ContainsFunc(serving, mayPassOn) {
		return spotdv1.RetireReason_RETIRE_REASON_NO_VOLUME
	}
	return 0
}

// mayMakeWay reports whether the holder of a slot, which may be nil, may be about to leave it to another instance.
func mayMakeWay(d *record.Draft, holder, other *record.Member) bool {
	if holder == nil {
		return true
	}
	replacedByEC2 := holder.Group == other.Group // though no read shows its end yet
	changingType := holder.Group.Public.Fallback != other.Group.Public.Fallback
	leaving := !holder.Live() || holder.Threat == record.Warned || holder.Retirement != record.NotRetired || Outdated(d, holder)
	return replacedByEC2 || changingType || leaving
}

// withPinnedZones gives back its pools to each zone that has a slot in service and no preferred pool.
func withPinnedZones(d *record.Draft, preferred record.PoolSet) record.PoolSet {
	for _, slot := range record.StorageOf(d).InService() {
		if len(record.PoolsIn(slot.Zone, preferred.List)) == 0 {
			preferred = record.NewPoolSet(slices.Concat(preferred.List, record.PoolsIn(slot.Zone, d.Active.Allowed.List)))
		}
	}
	return preferred
}
