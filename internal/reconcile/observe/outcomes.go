package observe

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// applyOutcome records what one action did. What it concerned may have been forgotten since.
func applyOutcome(d *record.Draft, o cloud.Outcome) {
	switch a := o.Action.(type) {
	case cloud.Create:
		applyCreate(d, a, o)
	case cloud.Modify:
		applyModify(d.Group(a.ID), a, o.Err)
	case cloud.Cancel:
		for _, id := range a.IDs() {
			applyCancel(d, d.Group(id), o)
		}
	case cloud.Terminate:
		for _, id := range a.Instances {
			applyTerminate(d, d.Member(id), o)
		}
	case cloud.Tag:
		applyTag(d, a, o)
	case cloud.SetSourceDestCheck:
		eachReached(d, o, func(m *record.Member) { m.Edit().SourceDestCheck = &a.On })
	case cloud.SetCPUCredits:
		eachReached(d, o, func(m *record.Member) { m.Edit().CpuCreditsSet = true })
	case cloud.Register:
		eachReached(d, o, func(m *record.Member) {
			if m.Registration == record.Unregistered {
				m.Edit().Registration = record.Registered
			}
		})
	case cloud.Deregister:
		eachReached(d, o, func(m *record.Member) {
			if m.Registration == record.Deregistering {
				m.Edit().Registration, m.Edit().DeregisterTime = record.TargetsDraining, d.Stamp()
			}
		})
	case cloud.Stop:
		eachReached(d, o, func(m *record.Member) { record.SleeperOf(m).StopAccepted() })
	case cloud.Start:
		eachReached(d, o, func(m *record.Member) { record.SleeperOf(m).StartAccepted() })
	case cloud.SetSecurityGroups:
		eachReached(d, o, func(m *record.Member) {
			m.Edit().GroupsFrom = a.Blueprint
			m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_MODIFIED, "has the security groups "+strings.Join(a.Groups, ", "))
		})
	case cloud.AttachVolume:
		if v := record.StorageOf(d).Volume(a.Volume); v != nil && o.Err == nil {
			v.CallTime, v.AttachingTo = d.Stamp(), a.Instance
		}
	case cloud.ModifyVolume:
		if o.Err == nil {
			record.ModificationAccepted(d, a.Volume, a.To)
		}
	case cloud.DeleteVolume:
		// A read has listed it, so it is not too new to be found.
		if v := record.StorageOf(d).Volume(a.Volume); v != nil && (o.Err == nil || o.Err.Class == cloud.NotFound) {
			record.StorageOf(d).Forget(v, "was deleted")
		}
	case cloud.MoveAddress:
		if o.Err == nil {
			applyMoveAddress(d, a, o.Created.Association)
		}
	case cloud.DeleteTemplate:
		// A template that is only too new to show would be leaked, so one NotFound is not enough.
		if o.Err == nil || o.Err.Class == cloud.NotFound && d.Retry(cloud.OpDeleteTemplate, "").GetAttempts() >= 5 {
			d.Progress.TemplateId = ""
		}
	}
}

func eachReached(d *record.Draft, o cloud.Outcome, do func(*record.Member)) {
	for _, id := range o.Action.IDs() {
		if m := d.Member(id); m != nil && !m.Ended() && o.Reached(id) {
			do(m)
		}
	}
}

// giveUpOnLostCalls deals with calls whose outcomes were lost in a crash.
func giveUpOnLostCalls(d *record.Draft, inFlight cloud.InFlight) {
	for _, intent := range d.Progress.Intents {
		if intent.InFlight && !inFlight.Has(intent.Token, cloud.Create{Intent: intent}.Key().Operation) {
			intent.InFlight, intent.UnansweredTime = false, d.Stamp()
		}
	}
	for _, g := range d.Groups {
		if g.Change != nil && g.Change.Time == nil && !inFlight.Has(g.ID(), cloud.OpResize, cloud.OpSetPools) {
			g.ChangeUnanswered()
		}
		if g.Phase == record.GroupCancelling && !inFlight.Has(g.ID(), cloud.OpCancel) {
			g.CancelUnanswered()
		}
	}
	for _, m := range d.Members {
		if m.Retirement == record.Terminating && !inFlight.Has(m.ID(), cloud.OpTerminate) {
			m.Leaving().TerminationSent(record.Unanswered)
		}
	}
}

func applyCreate(d *record.Draft, a cloud.Create, o cloud.Outcome) {
	i := slices.IndexFunc(d.Progress.Intents, func(i *statepb.Intent) bool { return i.Token == a.Intent.Token })
	intent := d.Progress.Intents[i]
	intent.InFlight = false
	switch {
	case o.Err == nil:
		addCreated(d, intent, o.Created)
	case o.Looked:
		return
	case o.Err.Ambiguous:
		intent.UnansweredTime = d.Stamp()
		return
	case intent.GetTemplate().GetTemplateId() != "": // a version that is lost goes with its template
	case intent.UnansweredTime != nil:
		// That EC2 refuses a repeat does not prove that it refused the first call.
		// A refusal that may pass, such as a template too new to show, is worth more repeats.
		answered := o.Err.Class != cloud.Unavailable && o.Err.Class != cloud.Credentials
		intent.Refused = record.IsRefusal(FailureOf(d, o.Err)) || answered && a.LastLook
		return
	}
	d.Progress.Intents = slices.Delete(d.Progress.Intents, i, i+1)
}

func addCreated(d *record.Draft, intent *statepb.Intent, created cloud.Created) {
	if call := intent.GetTemplate(); created.Template != nil && call.TemplateId == d.Progress.TemplateId {
		d.Progress.TemplateId = created.Template.Id
		d.Progress.Versions = append(d.Progress.Versions, &statepb.TemplateVersion{
			Version: created.Template.Version, Blueprint: call.BlueprintId, Amended: call.AmendedId, TagEpoch: call.TagEpoch, PoolTags: call.PoolTags,
		})
	}
	if created.Volume != "" {
		addCreatedVolume(d, intent.GetVolume(), created.Volume)
	}
	for _, id := range created.Groups {
		g, what := &statepb.Group{Public: &spotdv1.Group{Id: id}}, "created"
		if call := intent.GetFleet(); call != nil {
			g.Shape, g.Tagging, g.Claim = call.Shape, &statepb.Tagging{Epoch: call.TagEpoch, Extra: call.FleetTags}, call.Tags[cloud.TagClaim]
			g.Config = &statepb.Config{Targets: call.Targets, Overrides: call.Overrides}
			g.Change, g.Public.Fallback = &statepb.Change{Config: g.Config, Time: d.Stamp(), Creation: true}, call.Fallback
			g.CapacityPerUnit, g.TrueTargets = call.CapacityPerUnit, call.TrueTargets
			what = fmt.Sprintf("created with target %d", record.Total(call.Targets))
		} else {
			call := intent.GetInstances()
			g.Shape, g.Tagging, g.Claim = call.Shape, &statepb.Tagging{Epoch: call.TagEpoch}, call.Tags[cloud.TagClaim]
			g.Config = &statepb.Config{Overrides: []*statepb.Override{{Pool: call.Pool}}}
		}
		if g.Public.Kind = g.Shape.Kind; d.Active.Job() {
			g.Launches = &statepb.Launches{Awaited: max(1, record.Total(g.Config.Targets)), Unwatched: intent.Restored, Restored: intent.Restored}
		}
		d.AddGroup(g, what)
	}
}

func applyModify(g *record.Group, a cloud.Modify, err *cloud.Error) {
	switch {
	case g == nil || g.Change == nil:
	case err == nil && a.Total == nil:
		g.ChangeAccepted("has new launch settings")
	case err == nil && a.Overrides == nil:
		g.ChangeAccepted(fmt.Sprintf("has target %d", record.Total(g.Sent().Targets)))
	case err == nil:
		g.ChangeAccepted(fmt.Sprintf("has new launch settings and target %d", record.Total(g.Sent().Targets)))
	case err.Ambiguous:
		g.ChangeUnanswered()
	default:
		g.Change = nil
	}
}

func applyCancel(d *record.Draft, g *record.Group, o cloud.Outcome) {
	switch {
	case g == nil:
	case isGone(d, o, g.ID(), g.CreateTime):
		g.CancelAccepted()
	case o.Err.Ambiguous:
		g.CancelUnanswered()
	default:
		g.CancelNotSent()
	}
}

func applyTerminate(d *record.Draft, m *record.Member, o cloud.Outcome) {
	switch {
	case m == nil || m.Ended():
	case isGone(d, o, m.ID(), m.JoinTime):
		m.Leaving().TerminationSent(record.Terminated)
	case o.Err.Ambiguous:
		m.Leaving().TerminationSent(record.Unanswered)
	default:
		m.Leaving().TerminationNotSent()
	}
}

// isGone reports whether a call ended something, or found it gone although it is too old not to show.
func isGone(d *record.Draft, o cloud.Outcome, id string, since *timestamppb.Timestamp) bool {
	return o.Reached(id) || o.Err.Class == cloud.NotFound && d.Passed(since, record.MaxStaleness)
}

func applyTag(d *record.Draft, a cloud.Tag, o cloud.Outcome) {
	reachedAll := func(ids []string) bool {
		return !slices.ContainsFunc(ids, func(id string) bool { return !o.Reached(id) })
	}
	for _, id := range a.Holders {
		g, m, done := d.Group(id), d.Member(id), &statepb.Tagging{Epoch: a.Epoch, Extra: a.Extra}
		switch {
		case a.Purpose == cloud.TagPersistent:
			if v := record.StorageOf(d).Volume(id); v != nil && o.Reached(id) {
				v.Tagging = done
			}
		case g == nil && (m == nil || m.Ended()):
		case a.Purpose == cloud.TagGroups && o.Reached(id):
			g.Tagging = done
		case a.Purpose == cloud.TagInstances && o.Reached(id):
			m.Edit().Tagging = done
		case a.Purpose == cloud.TagVolumes && reachedAll(m.Volumes):
			m.Edit().VolumeTagging = done
		case a.Purpose == cloud.TagKeptVolumes && reachedAll(m.Instance.KeptVolumes):
			m.Edit().KeptVolumesTagged = true
		// A claim is not worth retrying on a group that has no room for the tag.
		case a.Purpose == cloud.TagToClaim && (o.Reached(id) || !record.IsTransient(FailureOf(d, o.Err))):
			g.Claim = a.Set[cloud.TagClaim]
		case a.Purpose == cloud.TagToDisown && o.Reached(id) && g != nil:
			g.Tagging = nil
		case a.Purpose == cloud.TagToDisown && o.Reached(id):
			m.Edit().Tagging = nil
		}
	}
	if id := d.Progress.TemplateId; a.Purpose == cloud.TagToDisown && slices.Contains(a.Holders, id) && o.Reached(id) {
		d.Progress.TemplateId = ""
	}
}
