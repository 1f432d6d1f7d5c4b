package observe

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// checkClaims looks for the mark of a second daemon. On finding one it makes a
// later claim of its own, which is how that daemon learns of this one.
func checkClaims(d *record.Draft, o *cloud.Observation) {
	if d.Halted() {
		return
	}
	ours := record.LastOf(d.Progress.Claim.GetTime(), d.Desired.ResumeTime, d.Desired.RestoreTime)
	for _, g := range d.Groups {
		seen := o.Groups[g.ID()]
		if seen == nil || seen.Tags[cloud.TagClaim] == g.Claim {
			continue
		}
		theirs, err := time.Parse(time.RFC3339Nano, seen.Tags[cloud.TagClaim])
		if err == nil && theirs.After(record.LastOf(ours, g.CreateTime).AsTime()) {
			answer := record.LastOf(d.Stamp(), timestamppb.New(theirs.Add(time.Nanosecond)))
			d.Progress.Claim = &statepb.Claim{Time: answer, ConflictTime: d.Stamp()}
			return
		}
	}
}
