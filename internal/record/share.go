package record

import (
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/statepb"
)

// Share has a new member use the memory of a stored one wherever the two are equal. The members
// of a request have a third of their size in common, and they are most of a large daemon's memory.
// The new member must not be changed afterwards.
func Share(m, stored *statepb.Member) {
	i, other := m.Instance, stored.Instance
	if i == nil || other == nil {
		return
	}
	shareText(&i.Request, other.Request)
	shareText(&i.Group, other.Group)
	shareText(&i.State, other.State)
	shareText(&i.Zone, other.Zone)
	shareText(&i.Subnet, other.Subnet)
	shareText(&i.Type, other.Type)
	shareText(&i.Image, other.Image)
	shareMessage(&i.LaunchTime, other.LaunchTime)
	shareMessage(&m.JoinTime, stored.JoinTime)
	shareMessage(&m.ReadyTime, stored.ReadyTime)
	shareMessage(&m.Tagging, stored.Tagging)
	// These mostly repeat other fields of the same member.
	shareMessage(&m.StartTime, m.JoinTime)
	shareMessage(&m.VolumeTagging, m.Tagging)
}

func shareText(field *string, other string) {
	if *field == other {
		*field = other // the same text, but now also the same bytes in memory
	}
}

func shareMessage[M proto.Message](field *M, other M) {
	if proto.Equal(*field, other) {
		*field = other
	}
}
