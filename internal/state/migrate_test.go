package state

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/statepb"
)

// testdata/format1 has the definitions of format 1 as they were released. Each
// of their fields is kept under its number, is converted, or is listed as dropped.

// renamed has the fields and enum values that keep their number and meaning under another name.
var renamed = map[string]protoreflect.Name{
	"Progress.shunned": "cooldowns", "Finding.doubt": "confirmation", "Intent.doubt_time": "unanswered_time", "Change.accept_time": "time",
	"Group.unsure": "resend", "Group.lowered_time": "trim_time", "Group.repooled_time": "pools_time",
	"Group.lost_generation": "end_generation", "Group.doubt": "confirmation",
	"Member.unpooled": "outside_pools", "Member.conformed": "matched_blueprint", "Member.since": "start_time",
	"Member.doubt": "confirmation", "Member.healthy_time": "ready_time",
	"Operation.OPERATION_REPOOL": "OPERATION_SET_POOLS",
}

// dropped says why each of these fields is not needed.
var dropped = map[string]string{
	"Progress.on_demand_fixed_generation": "EC2 does not refuse a changed on-demand target",
	"Progress.unreachable":                "the next read finds it again",
	"Progress.checks_unreadable":          "the next read finds it again",
	"OutsideTarget.generation":            "Target.sent_generation tells whether a user has overruled it",
	"Unsure.on_demand":                    "it was only set with total, and both targets are now sent again together",
	"Setback.generation":                  "a retry now follows spec_generation, which starts at 0",
}

// conversions have a message of format 1, and all that it becomes.
var conversions = []struct{ message, from, to string }{
	{"Progress", `status {observed_generation: 7}`, `status {observed_generation: 7} target {lowered: true sent_generation: 7}`},
	{"Progress", `status {observed_generation: 7} outside {targets {spot: 5 on_demand: 1} generation: 6 time {seconds: 9}}`,
		`status {observed_generation: 7} target {lowered: true sent_generation: 7 value {spot: 5 on_demand: 1} source: TARGET_SOURCE_OUTSIDE time {seconds: 9}}`},
	{"Progress", `launched_capacity: 2.5`, `one_time {launched_capacity: 2.5}`},
	{"Progress", `rollout {refusal {reason: REASON_REFUSED code: "c" detail: "d" since {seconds: 9}}}`,
		`rollout {refusal {class: ERROR_CLASS_REFUSED code: "c" message: "d" since {seconds: 9}}}`},
	{"Progress", `breaker {condition {reason: REASON_BOOT_FAILURE detail: "d"}}`, `breaker {failure {message: "d"}}`},
	{"Progress", `setbacks {operation: OPERATION_REPOOL subject: "s" condition {reason: REASON_PERMISSION} attempts: 3 retry_time {seconds: 9} generation: 4}`,
		`retries {operation: OPERATION_SET_POOLS subject: "s" failure {class: ERROR_CLASS_PERMISSION} attempts: 3 retry_time {seconds: 9}}`},
	{"Progress", `groups {trouble {reason: REASON_NO_CAPACITY}} groups {trouble {reason: REASON_PRICE_TOO_LOW}} groups {trouble {reason: REASON_QUOTA}}`,
		`groups {trouble {class: ERROR_CLASS_NO_CAPACITY}} groups {trouble {class: ERROR_CLASS_PRICE_TOO_LOW}} groups {trouble {class: ERROR_CLASS_QUOTA}}`},
	{"Progress", `groups {trouble {reason: REASON_BAD_ROLE}} groups {trouble {reason: REASON_CREDENTIALS}} groups {trouble {reason: REASON_UNREACHABLE}}`,
		`groups {trouble {class: ERROR_CLASS_BAD_ROLE}} groups {trouble {class: ERROR_CLASS_CREDENTIALS}} groups {trouble {class: ERROR_CLASS_UNAVAILABLE}}`},

	{"Progress", `groups {}`, `groups {phase: GROUP_PHASE_CREATED}`},
	{"Progress", `groups {seen: true}`, `groups {phase: GROUP_PHASE_OPEN}`},
	{"Progress", `groups {seen: true cancellation: CANCELLATION_DECIDED}`, `groups {phase: GROUP_PHASE_CANCELLING}`},
	{"Progress", `groups {seen: true cancellation: CANCELLATION_ACKNOWLEDGED}`, `groups {phase: GROUP_PHASE_CANCELLED}`},
	{"Progress", `groups {end_time {} cancellation: CANCELLATION_ACKNOWLEDGED}`, `groups {end_time {} phase: GROUP_PHASE_ENDED end_reason: END_REASON_CANCELLED}`},
	{"Progress", `groups {end_time {} failed: true}`, `groups {end_time {} phase: GROUP_PHASE_ENDED end_reason: END_REASON_FAILED}`},
	{"Progress", `groups {end_time {} closed: true}`, `groups {end_time {} phase: GROUP_PHASE_CLOSED end_reason: END_REASON_FINISHED}`},
	{"Progress", `groups {end_time {} purged: true lost_generation: 3}`, `groups {end_time {} phase: GROUP_PHASE_MISSING end_reason: END_REASON_OUTSIDE end_generation: 3}`},

	{"Member", `doubt {reads: 1}`, `confirmation {reads: 1} presence: PRESENCE_REGRESSED`},
	{"Member", `doubt {reads: 1} missing: true`, `confirmation {reads: 1} presence: PRESENCE_MISSING`},
	{"Member", `missing: true vanished: true`, `presence: PRESENCE_VANISHED`},
	{"Member", `since {seconds: 9} checked: true`, `start_time {seconds: 9} join_time {seconds: 9} commands {ready_time {seconds: 9}}`},
	{"Member", `healthy_time {seconds: 9}`, `ready_time {seconds: 9} readiness: READINESS_READY was_ready: true`},
	{"Member", `registered: true`, `registration: REGISTRATION_REGISTERED`},
	{"Member", `at_risk: true instance {drain_cause: DRAIN_CAUSE_REBALANCE}`, `threat: THREAT_AT_RISK instance {drain_cause: DRAIN_CAUSE_REBALANCE}`},
	{"Member", `instance {drain_cause: DRAIN_CAUSE_INTERRUPTION} drain_time {seconds: 9}`,
		`instance {drain_cause: DRAIN_CAUSE_INTERRUPTION} drain_time {seconds: 9} threat: THREAT_WARNED reclaim_time {seconds: 129}`},
	{"Member", retired + `} registered: true deregistered: true drain_time {seconds: 9}`,
		retired + `} retirement: RETIREMENT_RETIRING registration: REGISTRATION_DRAINING drain_time {seconds: 9} deregister_time {seconds: 9}`},
	{"Member", retired + `drain_deadline {} awaiting: HOOK_DRAIN}`, retired + `drain_deadline {} awaiting: HOOK_DRAIN} retirement: RETIREMENT_RETIRING hook: HOOK_AWAITED`},
	{"Member", retired + `drain_deadline {}} drain_confirmed: true`, retired + `drain_deadline {}} retirement: RETIREMENT_RETIRING hook: HOOK_CONFIRMED`},
	{"Member", retired + `drain_deadline {}}`, retired + `drain_deadline {}} retirement: RETIREMENT_RETIRING hook: HOOK_TIMED_OUT`},
	{"Member", retired + `} ending: true`, retired + `} retirement: RETIREMENT_TERMINATING`},
	{"Member", retired + `} ending: true terminate_time {}`, retired + `} retirement: RETIREMENT_TERMINATED terminate_time {}`},

	{"Desired", `revisions {number: 1 spec {}} revisions {number: 2 spec {}}`, `revisions {number: 1 spec {}} revisions {number: 2 spec {}}`},
	{"Desired", lasting, lasting},
	{"Desired", lasting + `revisions {number: 2 spec {}}`, lasting + `revisions {number: 2 spec {}} disk_consent {revision: 2 trial_revision: 2 earlier_revisions: true}`},
	{"Desired", lasting + `deletion: 1`, lasting + `deletion: 1 disk_consent {all: true}`},
}

const (
	retired = `instance {drain_cause: DRAIN_CAUSE_RETIRED `
	lasting = `revisions {number: 1 spec {interruption_behavior: INTERRUPTION_BEHAVIOR_STOP}} `
)

// storedAs has the key and today's type of each message that a record is stored as.
var storedAs = map[string]struct {
	key string
	now proto.Message
}{
	"Desired":  {desiredKey("web"), &statepb.Desired{}},
	"Progress": {progressKey("web"), &statepb.Progress{}},
	"Member":   {memberKey("web", "i-1"), &statepb.Member{}},
}

func TestFormat1IsConverted(t *testing.T) {
	format1 := compileFormat1(t)
	for _, c := range conversions {
		want := fromText(t, storedAs[c.message].now.ProtoReflect().New(), c.to)
		wantEqual(t, c.from, migrated(t, fromText(t, dynamicpb.NewMessage(format1[c.message]), c.from)).Interface(), want.Interface())
	}
}

func TestNoFieldOfFormat1IsLost(t *testing.T) {
	format1 := compileFormat1(t)
	notKept := map[string]bool{}
	for name := range storedAs {
		for choice := range mostChoices {
			old := dynamicpb.NewMessage(format1[name])
			(&filler{choice: choice}).fill(old)
			checkKept(t, old, migrated(t, old), notKept)
		}
	}

	// A field is converted if some conversion comes out differently without it.
	for _, field := range slices.Sorted(maps.Keys(notKept)) {
		converted := false
		for _, c := range conversions {
			old := fromText(t, dynamicpb.NewMessage(format1[c.message]), c.from)
			converted = converted || !proto.Equal(migrated(t, old).Interface(), migrated(t, without(t, old, field)).Interface())
		}
		if !converted && dropped[field] == "" {
			t.Errorf("%s is not kept, converted or listed as dropped", field)
		} else if converted && dropped[field] != "" {
			t.Errorf("%s is listed as dropped, but is converted", field)
		}
	}
	for field := range dropped {
		if !notKept[field] {
			t.Errorf("%s is listed as dropped, but is kept or never existed", field)
		}
	}
}

// checkKept compares the fields that both formats have, and notes the others.
// Next is nil within a field that is not kept.
func checkKept(t *testing.T, old, next protoreflect.Message, notKept map[string]bool) {
	for field, value := range old.Range {
		var now protoreflect.FieldDescriptor
		if next != nil {
			now = next.Descriptor().Fields().ByNumber(field.Number())
		}
		switch {
		case now == nil:
			notKept[nameOf(field)] = true
			if next != nil && !next.Descriptor().ReservedRanges().Has(field.Number()) {
				t.Errorf("the number of %s is free to be used again", nameOf(field))
			}
			if isStoreMessage(field) {
				checkKept(t, onlyMessage(field, value), nil, notKept)
			}
		case !sameName(field, now) || field.Kind() != now.Kind() || field.Cardinality() != now.Cardinality() || field.HasPresence() != now.HasPresence():
			t.Errorf("%s is read as %s", nameOf(field), nameOf(now))
		case !next.Has(now):
			t.Errorf("%s is lost", nameOf(field))
		case isStoreMessage(field):
			checkKept(t, onlyMessage(field, value), onlyMessage(now, next.Get(now)), notKept)
		case !value.Equal(next.Get(now)):
			t.Errorf("%s changes its value", nameOf(field))
		}
		if field.Enum() != nil && now != nil && now.Enum() != nil {
			for i := range field.Enum().Values().Len() {
				was := field.Enum().Values().Get(i)
				if is := now.Enum().Values().ByNumber(was.Number()); is == nil || !sameName(was, is) {
					t.Errorf("%s has another meaning now", nameOf(was))
				}
			}
		}
	}
}

func nameOf(d protoreflect.Descriptor) string { return string(d.Parent().Name() + "." + d.Name()) }

func sameName(old, now protoreflect.Descriptor) bool {
	return now.Name() == old.Name() || now.Name() == renamed[nameOf(old)]
}

// isStoreMessage reports whether a field holds the store's own messages, as against the API's.
func isStoreMessage(f protoreflect.FieldDescriptor) bool {
	return f.Message() != nil && !f.IsMap() && f.Message().ParentFile().Package() == "spotd.state.v1"
}

func onlyMessage(f protoreflect.FieldDescriptor, v protoreflect.Value) protoreflect.Message {
	if f.IsList() {
		v = v.List().Get(0)
	}
	return v.Message()
}

// A filler sets every field of a message, each to another value where its type allows.
type filler struct {
	count  int
	choice int // which field of a oneof it sets
}

// mostChoices is the size of the largest oneof.
const mostChoices = 3

func (f *filler) fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case field.ContainingOneof() != nil && field != field.ContainingOneof().Fields().Get(f.choice%field.ContainingOneof().Fields().Len()):
		case field.IsMap():
			entries := m.Mutable(field).Map()
			entries.Set(f.value(field.MapKey(), protoreflect.Value{}).MapKey(), f.value(field.MapValue(), entries.NewValue()))
		case field.IsList():
			list := m.Mutable(field).List()
			list.Append(f.value(field, list.NewElement()))
		default:
			m.Set(field, f.value(field, m.NewField(field)))
		}
	}
}

func (f *filler) value(field protoreflect.FieldDescriptor, empty protoreflect.Value) protoreflect.Value {
	f.count++
	switch field.Kind() {
	case protoreflect.MessageKind:
		f.fill(empty.Message())
		return empty
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(true)
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(protoreflect.EnumNumber(1))
	case protoreflect.StringKind:
		return protoreflect.ValueOf(strconv.Itoa(f.count))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf([]byte(strconv.Itoa(f.count)))
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf(float64(f.count))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(int32(f.count))
	}
	return protoreflect.ValueOf(int64(f.count))
}

// without returns a copy of a message in which a field is cleared at any depth.
func without(t *testing.T, m protoreflect.Message, field string) protoreflect.Message {
	m = proto.Clone(m.Interface()).ProtoReflect()
	must(t, protorange.Range(m, func(path protopath.Values) error {
		if inner, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			for f := range inner.Range {
				if nameOf(f) == field {
					inner.Clear(f)
				}
			}
		}
		return nil
	}))
	return m
}

func migrated(t *testing.T, old protoreflect.Message) protoreflect.Message {
	t.Helper()
	stored := storedAs[string(old.Descriptor().Name())]
	value, err := toFormat2(stored.key, expect.Must(proto.Marshal(old.Interface())))
	must(t, err)
	next := stored.now.ProtoReflect().New()
	must(t, proto.Unmarshal(value, next.Interface()))
	return next
}

func fromText(t *testing.T, into protoreflect.Message, text string) protoreflect.Message {
	t.Helper()
	must(t, prototext.Unmarshal([]byte(text), into.Interface()))
	return into
}

// compileFormat1 returns the messages of storedAs as format 1 had them.
func compileFormat1(t *testing.T) map[string]protoreflect.MessageDescriptor {
	compiler := protocompile.Compiler{Resolver: protocompile.CompositeResolver{
		&protocompile.SourceResolver{ImportPaths: []string{"testdata/format1"}},
		protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
			file, err := protoregistry.GlobalFiles.FindFileByPath(path)
			return protocompile.SearchResult{Desc: file}, err
		}),
	}}
	files, err := compiler.Compile(t.Context(), "desired.proto", "progress.proto")
	must(t, err)
	messages := map[string]protoreflect.MessageDescriptor{}
	for name := range storedAs {
		messages[name] = expect.Must(files.AsResolver().FindMessageByName(protoreflect.FullName("spotd.state.v1." + name))).Descriptor()
	}
	return messages
}
