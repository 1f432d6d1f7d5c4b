package spec_test

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spotd-project/spotd/internal/spec"
)

func TestSettingAFieldOfAShallowCopyLeavesTheOriginalAlone(t *testing.T) {
	launch := parse(t, `launch {image: 'ami-1' user_data: 'old' metadata {hop_limit: 2}}`).Launch
	before, shallow := proto.CloneOf(launch), spec.ShallowCopy(launch)
	if !proto.Equal(shallow, launch) || shallow.Metadata != launch.Metadata {
		t.Fatalf("the copy of %v is %v, and should share its metadata", launch, shallow)
	}
	m := shallow.ProtoReflect()
	for _, name := range []protoreflect.Name{"image", "user_data"} { // an optional field, and one of a oneof
		m.Set(m.Descriptor().Fields().ByName(name), protoreflect.ValueOfString("new"))
	}
	if !proto.Equal(launch, before) {
		t.Errorf("the original has become %v", launch)
	}
}
