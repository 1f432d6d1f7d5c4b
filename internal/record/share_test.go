package record

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

func memberAt(zone string, second, epoch int64) *statepb.Member {
	at := func() *timestamppb.Timestamp { return &timestamppb.Timestamp{Seconds: second} }
	return &statepb.Member{
		Instance: &spotdv1.Instance{Zone: zone, LaunchTime: at()}, JoinTime: at(), StartTime: at(),
		Tagging: &statepb.Tagging{Epoch: epoch}, VolumeTagging: &statepb.Tagging{Epoch: epoch},
	}
}

func TestSharingChangesNoValue(t *testing.T) {
	unset := &statepb.Member{Instance: &spotdv1.Instance{}}
	members := []*statepb.Member{{}, unset, memberAt("", 0, 0), memberAt("a", 1, 1), memberAt("b", 1, 2), memberAt("a", 2, 1)}
	for _, want := range members {
		for _, stored := range members {
			got := proto.CloneOf(want)
			if Share(got, stored); !proto.Equal(got, want) {
				t.Errorf("beside %v, %v became %v", stored, want, got)
			}
		}
	}
}

func TestAnEditReachesNothingThatWasShared(t *testing.T) {
	stored, shared := memberAt("a", 1, 1), memberAt("a", 1, 1)
	if Share(shared, stored); shared.VolumeTagging != stored.Tagging || shared.StartTime != stored.JoinTime {
		t.Fatal("equal parts are not shared")
	}
	edited := (&Member{Member: shared}).Edit()
	edited.Tagging.Lacking = true
	if edited.VolumeTagging.Lacking || stored.Tagging.Lacking {
		t.Errorf("the edit gave %v, and left %v", edited, stored)
	}
}
