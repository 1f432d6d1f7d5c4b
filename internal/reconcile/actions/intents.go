package actions

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

func operationOf(intent *statepb.Intent) statepb.Operation {
	return cloud.Create{Intent: intent}.Key().Operation
}

// isCreating reports whether an intent of some sort is unsettled. Until it
// is, nobody knows what exists, so nothing more of that sort is made.
func isCreating(d *record.Draft, operation statepb.Operation) bool {
	return slices.ContainsFunc(d.Progress.Intents, func(i *statepb.Intent) bool { return operationOf(i) == operation })
}

// intend stores a create call, with its token and tags, and makes it an action.
func intend(q *queue, intent *statepb.Intent) {
	d := q.d
	// The time keeps a restored record from reusing a token.
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %d", d.Request.Uid, d.Progress.Tokens, d.Now.UnixNano()))
	intent.Token, intent.InFlight = hex.EncodeToString(sum[:16])+record.Fingerprint(intent), true
	marks := map[string]string{cloud.TagIntent: intent.Token}
	if intent.GetTemplate() == nil && hasRoomToClaim(d) {
		marks[cloud.TagClaim] = claimTag(claimTime(q))
	}
	switch call := intent.Call.(type) {
	case *statepb.Intent_Template:
		call.Template.Name = fmt.Sprintf("spotd-%s-%.8s", d.Name(), intent.Token)
		call.Template.Tags = lists.Merge(ownTags(d), marks)
	case *statepb.Intent_Fleet:
		call.Fleet.Tags, call.Fleet.FleetTags = lists.Merge(d.FleetTags().All(), marks), d.FleetTags().Extra
	case *statepb.Intent_Instances:
		call.Instances.Tags = lists.Merge(d.Progress.Tags.Tags, marks)
	}
	if q.try(cloud.Create{Intent: proto.CloneOf(intent)}) {
		d.Progress.Intents = append(d.Progress.Intents, intent)
		d.Progress.Tokens++
	}
}

// resumeIntents follows up calls that may have taken effect, even if the goal
// has moved on: what they made must be found before it can be removed.
func resumeIntents(q *queue) {
	for _, intent := range q.d.Progress.Intents {
		if q.InFlight.Has(intent.Token, operationOf(intent)) {
			continue
		}
		if q.try(cloud.Create{Intent: proto.CloneOf(intent), LookFirst: true, LastLook: q.d.Passed(intent.UnansweredTime, record.MaxStaleness)}) {
			intent.InFlight = !intent.Refused
		}
	}
}
