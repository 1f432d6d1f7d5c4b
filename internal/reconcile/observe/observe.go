// Package observe brings a record up to date with what has happened: the
// outcomes of calls, a read of EC2, and notices from the events queue. It also
// finds drift, and says what the next read must cover.
//
// EC2 may answer a read from five minutes ago, so the rules here survive that.
// An end is final. An absence, a step backwards or a difference from what spotd
// applied counts only once several reads in a row have confirmed it.
package observe

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// News is what has happened since a request's last decision. Any of it may be missing.
type News struct {
	// Outcomes are those of the actions that have finished.
	Outcomes []cloud.Outcome
	// InFlight has the actions that have not. One that is in neither list, as
	// after a crash, may or may not have taken effect.
	InFlight cloud.InFlight
	// Observed is a read that began after the outcomes were in.
	Observed *cloud.Observation
	// LastRead is when the last read that led to a stored decision was made. It is zero after a restart.
	LastRead time.Time
}

// Apply records the news.
func Apply(d *record.Draft, news News) {
	if len(news.Outcomes) > 0 {
		noteReturn(d, news.LastRead) // outcomes can wait long for a full disk
	}
	resetRetries(d)
	applyOutcomes(d, news.Outcomes)
	AllowForRestore(d)
	giveUpOnLostCalls(d, news.InFlight)

	o := news.Observed
	if o == nil {
		return
	}
	err := o.Err
	if o.Found != nil && d.CatchingUp() {
		err = o.Found.Err // only a search lets the request go on
	}
	if noteReachability(d, err, news.LastRead); err != nil {
		return
	}
	recovered := takeBack(d, o)
	d.ReadAt, o = o.At, inRequestUnits(d, o)
	noteReturn(d, news.LastRead)
	if o.ChecksErr.GetClass() != d.Progress.ChecksFailure.GetClass() {
		d.Progress.ChecksFailure = FailureOf(d, o.ChecksErr)
	}
	gap := gapBefore(d, news.LastRead)
	checkClaims(d, o)
	observeGroups(d, o)
	observeMembers(d, o, gap)
	accountForGap(d, o, gap)
	findUncounted(d, o)
	d.Learning().NoteHeld()
	noteEmptyPools(d, o)
	observePrices(d, o)
	closeGroups(d, o)
	findUnseenLaunches(d, o)
	settleLaunches(d, o)
	advanceRecovery(d, o, recovered)
	observeAttachments(d, o)
	noteVolumeTagsFailure(d, o)
	findDrift(d, o)
}

// noteVolumeTagsFailure keeps a failure through the many reads that do not ask for those tags.
func noteVolumeTagsFailure(d *record.Draft, o *cloud.Observation) {
	old := d.Progress.VolumeTagsFailure
	if o.VolumeTagsErr.GetClass() != old.GetClass() && (o.VolumeTags != nil || len(taggedVolumesOf(&d.Record)) == 0) {
		d.Progress.VolumeTagsFailure = FailureOf(d, o.VolumeTagsErr)
	}
}

// FailureOf returns an error for storing, or nil for none.
func FailureOf(d *record.Draft, err *cloud.Error) *statepb.Failure {
	if err == nil {
		return nil
	}
	return &statepb.Failure{Class: err.Class, Action: err.Action, Code: err.Code, Message: err.Message, Since: d.Stamp()}
}

// readyingCalls are those that an instance may need in order to become ready.
var readyingCalls = []statepb.Operation{
	cloud.OpTag, cloud.OpConfigure, cloud.OpRegister, cloud.OpSetGroups, cloud.OpCreateVolume, cloud.OpAttachVolume, cloud.OpModifyVolume, cloud.OpMoveAddress,
}

// noteReturn notices that instances have waited for spotd while it was away, or was denied the calls that they need.
func noteReturn(d *record.Draft, lastRead time.Time) {
	rollout := d.Progress.Rollout
	away := d.Passed(record.LastOf(timestamppb.New(lastRead), d.Progress.WriteTime, rollout.ReturnTime), max(d.Deadline()/2, time.Minute))
	denied := d.Passed(rollout.ReturnTime, d.Deadline()/4) &&
		slices.ContainsFunc(d.FailedCalls(readyingCalls...), func(f *statepb.Failure) bool { return f.Class == cloud.Permission })
	if (away || denied) && slices.ContainsFunc(d.Members, func(m *record.Member) bool { return m.Live() && m.Readiness == record.Unready }) {
		rollout.ReturnTime = d.Stamp()
	}
}

// noteReachability keeps a failure for as long as EC2 cannot be read.
func noteReachability(d *record.Draft, err *cloud.Error, lastRead time.Time) {
	p := d.Progress
	if err == nil {
		p.FailedReads, p.ReadFailure = nil, nil
		return
	}
	p.FailedReads = d.Count(p.FailedReads)
	old := p.ReadFailure
	// One failed read is common, and network errors differ in ports and the like. Neither is news.
	if err.Class == cloud.Unavailable && p.FailedReads.Reads < 2 || old != nil && err.Code == old.Code && err.Class == old.Class {
		return
	}
	p.ReadFailure = FailureOf(d, err)
	if p.ReadFailure.Since = old.GetSince(); old == nil {
		// After a restart, the last thing that spotd stored is the best guess.
		p.ReadFailure.Since = record.LastOf(timestamppb.New(lastRead), p.WriteTime, d.Request.CreateTime)
	}
}
