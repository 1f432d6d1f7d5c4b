package observe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file follows volumes and Elastic IPs.

// modifyPatience is how long a modification that EC2 has accepted may take to show.
const modifyPatience = 15 * time.Minute

func observeAttachments(d *record.Draft, o *cloud.Observation) {
	seen := o.Attachments
	if seen.Err.GetClass() != d.Progress.AttachmentsFailure.GetClass() {
		d.Progress.AttachmentsFailure = FailureOf(d, seen.Err)
	}
	if seen.Err != nil {
		return
	}
	if storage := record.StorageOf(d); storage.Storage != nil && seen.Asked.VolumesOf != "" {
		findVolumes(d, seen.Volumes)
		for slot, v := range storage.Volumes {
			if seen.Volumes[v.Id] != nil || slices.Contains(seen.Asked.Volumes, v.Id) {
				observeVolume(d, slot, v, seen.Volumes[v.Id])
			}
		}
		storage.Searched = true
	}
	for _, m := range d.Members {
		if a := record.AmendmentOf(m); a.LacksVolumes() || len(a.Amending) > 0 {
			observeAmendment(d, a, o.Instances[m.ID()], seen.Volumes)
		}
	}
	for _, id := range seen.Asked.Addresses {
		if a := record.AddressesOf(d).Get(id); a != nil {
			address, listed := seen.Addresses[id]
			observeAddress(d, a, address, listed)
		}
	}
}

// findVolumes takes up the volumes that carry the request's name and that it does not know: those
// of an earlier request of that name, or of a lost state. Of two for one place, the older has the data.
func findVolumes(d *record.Draft, seen map[string]*cloud.VolumeDetails) {
	storage := record.StorageOf(d)
	known := map[string]bool{}
	for _, v := range storage.Volumes {
		known[v.Id] = true
	}
	storage.PassedOver = nil
	oldestFirst := func(a, b *cloud.VolumeDetails) int {
		return cmp.Or(a.CreateTime.Compare(b.CreateTime), strings.Compare(a.ID, b.ID))
	}
	for _, found := range slices.SortedFunc(maps.Values(seen), oldestFirst) {
		number, device, tagged := record.ParseVolumeTag(found.Tags[cloud.TagVolume])
		v := &statepb.Volume{Id: found.ID, Device: device, CallTime: d.Stamp()}
		if !tagged || found.Tags[cloud.TagRequest] != d.Name() || found.State == record.VolumeLost || storage.Wanted(v) == nil ||
			known[v.Id] || slices.Contains(storage.Discarded, v.Id) || storage.IsCreating(number, device) {
			continue
		}
		slot := storage.AddSlot(number, found.Zone)
		if old := record.VolumeAt(slot, device); slot.Zone == found.Zone && (old == nil || old.State == record.VolumeLost) {
			storage.AddVolume(slot, v, "was found")
		} else {
			storage.PassedOver = append(storage.PassedOver, v.Id)
		}
	}
}

func observeVolume(d *record.Draft, slot *statepb.Slot, v *statepb.Volume, seen *cloud.VolumeDetails) {
	if seen == nil {
		if v.Absence = d.Count(v.Absence); d.Confirmed(v.Absence) && d.OlderThanStaleness(v.CallTime) {
			v.State, v.Instance = record.VolumeLost, ""
		}
		return
	}
	v.State, v.Instance, v.Absence = seen.State, seen.Instance, nil
	observeSettings(d, v, seen)
	if m := d.Member(v.Instance); m != nil && !m.Gone() && v.State == record.VolumeAttached && v.LastHolder != m.ID() {
		storage := record.StorageOf(d)
		if slot.Holder == "" && storage.SlotOf(m) == nil {
			storage.SetHolder(slot, m.ID())
			slot.Shelved = false
		}
		v.LastHolder = m.ID()
		storage.Emit(v, fmt.Sprintf("is attached to %s as %s", m.ID(), v.Device))
	}
}

func observeSettings(d *record.Draft, v *statepb.Volume, seen *cloud.VolumeDetails) {
	if seen.Settings.GetSizeGib() < v.Settings.GetSizeGib() {
		return // a volume never shrinks, so the read is stale
	}
	if !proto.Equal(v.Settings, seen.Settings) || d.Passed(v.ModifyTime, modifyPatience) {
		v.Settings, v.ModifyTime = seen.Settings, nil
	}
}

// observeAmendment compares an instance's own volumes with its pool's amended blueprint, until they match.
func observeAmendment(d *record.Draft, a record.Amendment, instance *cloud.Instance, seen map[string]*cloud.VolumeDetails) {
	if instance == nil || len(instance.Volumes) == 0 && instance.RootDevice != "" {
		return
	}
	var volumes []*statepb.Volume
	done := true
	for _, attached := range instance.Volumes {
		v := &statepb.Volume{Id: attached.ID, Device: attached.Device}
		if v.Device == instance.RootDevice && a.Volume(v.Device) == nil {
			v.Device = ""
		}
		want := a.Volume(v.Device)
		if record.Modification(nil, want) == nil {
			continue
		}
		if old := lists.Find(a.Amending, func(old *statepb.Volume) bool { return old.Id == v.Id }); old != nil {
			v.Settings, v.ModifyTime = old.Settings, old.ModifyTime
		}
		if details := seen[v.Id]; details != nil {
			observeSettings(d, v, details)
		}
		volumes, done = append(volumes, v), done && v.ModifyTime == nil && record.Modification(v, want) == nil
	}
	if done {
		a.Edit().VolumesFrom, a.Edit().Amending = a.Blueprint, nil
	} else if !slices.EqualFunc(volumes, a.Amending, func(a, b *statepb.Volume) bool { return proto.Equal(a, b) }) {
		a.Edit().VolumesFrom, a.Edit().Amending = 0, volumes
	}
}

// observeAddress believes a read that contradicts spotd's own last move only once it is confirmed.
func observeAddress(d *record.Draft, a *statepb.Address, seen cloud.Address, listed bool) {
	addresses := record.AddressesOf(d)
	if listed && a.State != record.AddressUnread && a.State != record.AddressMissing && seen == (cloud.Address{Holder: a.Holder, Association: a.Association}) {
		a.Confirmation = nil
		return
	}
	if !d.OlderThanStaleness(a.MoveTime) {
		if a.Confirmation = d.Count(a.Confirmation); !d.Confirmed(a.Confirmation) {
			return
		}
	}
	if m := addresses.Holder(a); m != nil && m.Running() && !m.Draining() && seen.Holder != m.ID() && d.OlderThanStaleness(a.MoveTime) {
		a.TakenFrom = m.ID()
		d.Emit(spotdv1.EventType_EVENT_TYPE_ADDRESS, "%s is no longer associated with %s", a.Id, m.ID())
	}
	if addresses.Set(a, seen.Holder, seen.Association); !listed {
		a.State = record.AddressMissing
	}
}

func addCreatedVolume(d *record.Draft, call *statepb.CreateVolume, id string) {
	storage := record.StorageOf(d)
	slot := storage.AddSlot(call.Slot, call.Zone)
	marks := maps.Clone(call.Tags)
	maps.DeleteFunc(marks, func(key, _ string) bool { return !strings.HasPrefix(key, "spotd:") })
	v := &statepb.Volume{Id: id, Device: call.Volume.GetDevice(), CallTime: d.Stamp(), Tagging: &statepb.Tagging{Epoch: call.TagEpoch, Extra: marks}}
	storage.AddVolume(slot, v, "was created")
}

func applyMoveAddress(d *record.Draft, call cloud.MoveAddress, association string) {
	addresses := record.AddressesOf(d)
	a := addresses.Add(call.Address) // if the spec has just dropped it, it has to be taken off again
	what := "was associated with " + call.To
	if call.To == "" {
		what = "was disassociated from " + a.Holder
	} else if from := addresses.Holder(a); from != nil && !from.Gone() {
		what = fmt.Sprintf("was moved from %s to %s", a.Holder, call.To)
	}
	addresses.Set(a, call.To, association)
	a.MoveTime = d.Stamp()
	d.Emit(spotdv1.EventType_EVENT_TYPE_ADDRESS, "%s %s", a.Id, what)
}
