package manifest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

func read(text string) (*Set, error) { return Read([]string{Stdin}, strings.NewReader(text)) }

func inSpec(fields string) string { return "name: a\nspec:\n  " + fields + "\n" }

func utf16LE(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return string(data)
}

const script = "name: a\nspec:\n  launch:\n    user_data: |\n      #!/bin/sh\n      echo é\n"

// Each want is the first request's spec, in protobuf's text format.
var spellings = []struct{ name, text, want string }{
	{"block text", script, `launch{user_data:"#!/bin/sh\necho é\n"}`},
	{"CRLF", strings.ReplaceAll(script, "\n", "\r\n"), `launch{user_data:"#!/bin/sh\necho é\n"}`},
	{"a BOM", "\ufeff" + script, `launch{user_data:"#!/bin/sh\necho é\n"}`},
	{"UTF-16", utf16LE(script), `launch{user_data:"#!/bin/sh\necho é\n"}`},
	{"empty documents", "---\n# nothing\n---\nnull\n---\n" + inSpec("capacity: 0") + "---\n", `capacity:0`},
	{"nulls", inSpec("{capacity: null, launch: ~, zones: [null], tags: , kind: }"), ``},
	{"JSON with tabs", "{\n\t\"name\":\"a\",\n\t\"spec\":{\"maxPrice\":0.10,\"launch\":{\"image\":\"ssm:\\/x\"}}\n}", `max_price:"0.10" launch{image:"ssm:/x"}`},
	{"JSON that is not YAML", `{"spec":{"tags":{"a":"\ud83d\ude00 \\ud83d\\ude00 ` + "\u0085\u007f" + `"}}}`, `tags{key:"a" value:"😀 \\ud83d\\ude00 \u0085\x7f"}`},
	{"any spelling of keys", inSpec("{OnDemandCapacity: 1, launch: {root-volume: {sizeGiB: 8}}}"), `on_demand_capacity:1 launch{root_volume{size_gib:8}}`},
	{"any spelling of enums", inSpec("{kind: Spot_Fleet, lifetime: LIFETIME_ONE_TIME, on_drift: DRIFT_POLICY_UNSPECIFIED, fleet: {allocation_strategy: lowestPrice}}"),
		`kind:KIND_SPOT_FLEET lifetime:LIFETIME_ONE_TIME fleet{allocation_strategy:ALLOCATION_STRATEGY_LOWEST_PRICE}`},
	{"a scalar for a list", inSpec("zones: a"), `zones:"a"`},
	{"commas for a list", inSpec("zones: a, b,c,"), `zones:["a","b","c"]`},
	{"a mapping for a list", inSpec("pools: {weight: 0.5}"), `pools{weight:0.5}`},
	{"a list that clears", inSpec(`pools: {launch: {security_groups: ""}}`), `pools{launch{security_groups:""}}`},
	{"numbers", inSpec(`{capacity: "010", on_demand_capacity: 1_000, fallback: {max_capacity: 6.0}, rollout: {surge: 2}}`), `capacity:10 on_demand_capacity:1000 fallback{max_capacity:6} rollout{surge:"2"}`},
	{"bools", inSpec(`launch: {public_ip: Yes, monitoring: off, ebs_optimized: "true"}`), `launch{public_ip:true monitoring:false ebs_optimized:true}`},
	{"times", inSpec("{valid_from: 1970-01-02, valid_until: '1970-01-02 02:00:00+01:00'}"), `valid_from{seconds:86400} valid_until{seconds:90000}`},
	{"durations", inSpec("{drain: {timeout: 0}, rollout: {deadline: 1h 30m}}"), `drain{timeout{}} rollout{deadline{seconds:5400}}`},
	{"a percentage", inSpec("on_demand_percent: 25 %"), `on_demand_percent:25`},
	{"days cut by YAML's commas", inSpec("scaling: {schedule: {days: mon,wed-fri, sun, from: 7:30}}"), `scaling{schedule{days:"mon,wed-fri,sun" from:"7:30"}}`},
	{"days as a list", inSpec("scaling: {schedule: {days: [sat, sun]}}"), `scaling{schedule{days:"sat,sun"}}`},
	{"tags as typed", inSpec("tags:\n    a: no\n    A: 007\n    1.10: 1.10\n    d: 2050-01-01\n    e:\n    f: null"),
		`tags[{key:"a" value:"no"},{key:"A" value:"007"},{key:"1.10" value:"1.10"},{key:"d" value:"2050-01-01"},{key:"e" value:""}]`},
	{"base64 in lines", inSpec("launch:\n    user_data_base64: |\n      /w\n      A="), `launch{user_data_base64:"\xff\x00"}`},
	{"merge keys", "x-a: &a {capacity: 1, maxPrice: 1, region: r}\nx-b: &b {capacity: 2, zone_group: z}\n" + inSpec("{max_price: 3, <<: [*a, *b], region: null}"), `capacity:1 max_price:"3" zone_group:"z"`},
	{"user data over merged user data", "x-l: &l {user_data: old}\n" + inSpec("launch: {<<: *l, user_data_base64: /w==}"), `launch{user_data_base64:"\xff"}`},
	{"an alias within a list", "x-z: &z [a, b]\n" + inSpec("zones: [*z, c]"), `zones:["a","b","c"]`},
	{"a list of requests", "- {name: a, spec: {capacity: 1}}\n- {name: b}", `capacity:1`},
	{"a listing", `{"spotRequests":[{"name":"a","uid":"u","status":{"phase":"Ready"},"spec":{"capacity":1}}],"nextPageToken":""}`, `capacity:1`},
}

func TestReadsFilesAsPeopleTypeThem(t *testing.T) {
	for _, tc := range spellings {
		t.Run(tc.name, func(t *testing.T) {
			want := &spotdv1.Spec{}
			if err := prototext.Unmarshal([]byte(tc.want), want); err != nil {
				t.Fatal(err)
			}
			set, err := read(tc.text)
			if err != nil {
				t.Fatal(err)
			}
			got := set.Requests[0]
			if diff := cmp.Diff(&spotdv1.SpotRequest{Name: got.GetName(), Spec: want}, got, protocmp.Transform()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func aliasBomb(use string) string {
	text := "x-0: &a0 {capacity: 1}\n"
	for i := 1; i < 40; i++ {
		text += fmt.Sprintf("x-%d: &a%d "+use+"\n", i, i, i-1, i-1)
	}
	return text + "spec: *a39\n"
}

var refusals = []struct{ name, text, want string }{
	{"a misspelt key", inSpec("capcity: 1"), "<stdin>:3:3: a: spec.capcity: unknown field; did you mean capacity?"},
	{"a misspelt key after user data", script + "    key_nam: a", "7:5: a: spec.launch.key_nam: unknown field; did you mean key_name?"},
	{"a misplaced key after user data", script + "    capacity: 1", "spec.launch.capacity: unknown field here"},
	{"any word after the field that follows user data", script + "    image: a\n  colour: red", "spec.colour: unknown field"},
	{"any word in the next request", script + "---\n" + inSpec("colour: red"), "spec.colour: unknown field"},
	{"a line of user data", script + "    password: SECRET", "<stdin>:7:5: a: spec.launch: unknown field"},
	{"a line of a script anywhere", inSpec("echo SECRET: 1"), "<stdin>:3:3: a: spec: unknown field"},
	{"user data for a file's name", inSpec("launch: {user_data_file: echo SECRET}"), "for the text itself, use user_data"},
	{"a misplaced key", inSpec("image: ami-1"), "3:3: a: spec.image: unknown field here; did you mean spec.launch.image?"},
	{"a key like no other", inSpec("drain: {zzz: }"), "spec.drain.zzz: unknown field; the nearest is timeout"},
	{"a key with one word of a field", inSpec("on_interruption: stop"), "spec.on_interruption: unknown field; the nearest is interruption_behavior"},
	{"a key like none of many", inSpec("zzz: 1\n  zzzz: 1"), "spec.zzz: unknown field; the nearest is kind\n"},
	{"x- below the top", inSpec("x-note: 1"), "spec.x-note: unknown field"},
	{"a repeated key", inSpec("max_price: 1\n  maxPrice: 2"), `4:3: a: spec: "maxPrice" is given twice, first on line 3`},
	{"a repeated tag", inSpec("tags: {a: b, a: c}"), `3:16: a: spec.tags: "a" is given twice`},
	{"a repeated name", "name: a\n---\nname: a", "3:7: a: name: the name is given twice, first at <stdin>:1:7"},
	{"a misspelt enum", inSpec("kind: spot-flet"), `3:9: a: spec.kind: "spot-flet" is not one of ec2-fleet, spot-fleet, spot-instance; did you mean spot-fleet?`},
	{"a fraction", inSpec("capacity: 1.5"), `"1.5" is not a whole number`},
	{"a huge number", inSpec("capacity: 4294967297"), "out of range"},
	{"not a number", inSpec("pools: [{}, {weight: NaN}]"), `spec.pools[1].weight: "NaN" is not a number`},
	{"a duration with no unit", inSpec("drain: {timeout: 120}"), "a duration with its unit"},
	{"a time in no zone", inSpec("valid_until: 2050-01-01T09:00:00"), "a time with its offset"},
	{"a list for a value", inSpec("region: [a]"), "expected a single value, not a list"},
	{"a list for tags", inSpec("tags: [a]"), "expected key: value pairs, not a list"},
	{"a comma in a flow tag", inSpec("tags: {Team: a,b}"), "spec.tags.b: no value"},
	{"a foreign tag", inSpec("region: !Ref Region"), "does not know the tag !Ref"},
	{"a template", inSpec("tags: {{ tags }}"), "a key must be plain text"},
	{"a script as a comment", inSpec("launch:\n    user_data: #!/bin/sh"), "takes its first line for a comment"},
	{"a script with no bar", inSpec("launch:\n    user_data:\n      #!/bin/sh\n      echo SECRET"), "takes its first line for a comment"},
	{"user data twice", inSpec("launch: {user_data: SECRET, user_data_file: f}"), "user_data on line 3 gives the user data already"},
	{"bad base64", inSpec("launch: {user_data_base64: SECRET!}"), "illegal base64"},
	{"a missing user data file", inSpec("launch: {user_data_file: absent.sh}"), "3:28: a: spec.launch.user_data_file: cannot read absent.sh: no such file"},
	{"no days", inSpec("scaling: {schedule: {days: []}}"), "spec.scaling.schedule[0].days: lists no day"},
	{"tabs", "spec:\n\tcapacity: 1", "2:1: YAML does not allow tabs here"},
	{"a comment above JSON", "// the pool\n{\n  \"name\": \"a\"\n}", "line 1 starts with //, which is no comment"},
	{"a comment in JSON", "{\n  // the pool\n  \"name\": \"a\"\n}", "2:3: this key starts with //, which is no comment"},
	{"a Markdown fence", "```yaml\nname: a\n```", "1:1: this is a Markdown fence"},
	{"a no-break space after a colon", "name:\u00a0a\nspec: {}", "line 1 has a no-break space"},
	{"no-break spaces to indent", "spec:\n\u00a0\u00a0capacity: 1", "this key has a no-break space"},
	{"a tag that is a comment", inSpec("tags:\n    Channel: #ops"), "spec.tags.Channel: YAML takes a value that starts with # for a comment"},
	{"Latin-1", "name: caf\xe9 noir", "save the file as UTF-8"},
	{"nothing", "# later\n", "<stdin>: no requests here"},
	{"prose", "hello", "expected key: value pairs, not a single value"},
	{"deep nesting", strings.Repeat("[", 5000), "deeper than the limit of 100"},
	{"an alias bomb", aliasBomb("[*a%d, *a%d]"), "larger than the limit of 64 MiB"},
	{"a merge bomb", aliasBomb("{<<: [*a%d, *a%d]}"), "larger than the limit of 64 MiB"},
	{"an anchor in itself", "spec: &a {<<: *a}", "contain"},
}

func TestRefusesWithPlaceAndCause(t *testing.T) {
	for _, tc := range refusals {
		t.Run(tc.name, func(t *testing.T) {
			_, err := read(tc.text)
			if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("got %v, want %q", err, tc.want)
			}
		})
	}
}

// Each line is tried at each indentation that ends the block, in each place in the block, in each sort of file.
func TestNoFaultQuotesALineOfUserData(t *testing.T) {
	lines := []string{
		"export TOKEN: SECRET", "echo SECRET: done", "SECRET: 1", "SECRET_region: 1", `"SECRET": 1`, "SECRET:", "SECRET", "echo SECRET",
		"SECRET: 1\nSECRET: 2", "users:\n  - SECRET: 1\nSECRET: 2", "- SECRET", "- SECRET: 1", "- name: SECRET\n  shell: sh", "- !SECRET x", "- [SECRET]",
		"*SECRET", "a: *SECRET", "&SECRET a: b", "!SECRET a: b", "%SECRET", "? SECRET", "{SECRET}", "{SECRET}: 1", "<<: SECRET", "@SECRET",
		"---\nSECRET: 1", "---\nname: SECRET\nhosts: all", "---\nSECRET", "---\n- SECRET: 1", "---\n!SECRET", "---\n!!int SECRET",
		"capacity: SECRET", "monitoring: SECRET", "monitoring: !SECRET x", "kind: SECRET", "weight: SECRET", "volumes: {SECRET: 1}",
		"tags: {SECRET: 1, SECRET: 2}", "tags: {SECRET}", "user_data_file: SECRET",
	}
	files := []string{
		"name: a\nspec:\n  launch:\n    user_data: |\n",
		"name: a\nspec:\n  launch:\n    userData: >-\n",
		"name: a\nspec:\n  launch:\n    user_data:\n",
		"name: a\nspec:\n  launch:\n    user_dat: |\n",
		"- name: a\n  spec:\n    pools:\n    - launch:\n        user_data: |\n",
		"spot_requests:\n- name: a\n  spec:\n    launch:\n      user_data: |\n",
		"name: a\nx-script: &s |\n",
	}
	const proper = "          echo one\n"
	refused := 0
	for _, file := range files {
		for _, line := range lines {
			for depth := range 10 {
				indent := strings.Repeat(" ", depth)
				spilt := indent + strings.ReplaceAll(line, "\n", "\n"+indent) + "\n"
				for _, block := range []string{spilt, spilt + proper, proper + spilt, proper + spilt + proper} {
					_, err := read(file + block)
					if err != nil {
						refused++
					}
					if err != nil && strings.Contains(err.Error(), "SECRET") {
						t.Fatalf("%s%s\ngot %v", file, block, err)
					}
				}
			}
		}
	}
	if refused < 1000 {
		t.Errorf("only %d files were refused", refused)
	}
}

func TestTheDaemonsFaultsQuoteNoLineOfUserData(t *testing.T) {
	set, err := read(script + "    image: SECRET\n    key_name: typo?\n")
	if err != nil {
		t.Fatal(err)
	}
	got := set.Locate("spot_requests[0].spec.launch.image", `"SECRET" is not valid`).String() + "; " +
		set.Locate("spot_requests[0].spec.launch.key_name", `"typo?" is not valid`).Message
	if want := `<stdin>:7:5: a: spec.launch.image: the text here is not valid; "typo?" is not valid`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAliasesThatExpandHugelyAreRefusedEarly(t *testing.T) {
	for name, tc := range map[string]struct{ anchor, use string }{
		"a comma list":    {strings.Repeat("a,", 500_000), "zones: [" + strings.Repeat("*x,", 40) + "]"},
		"a list in lines": {`"` + strings.Repeat(`a\n`, 300_000) + `"`, "zones: [" + strings.Repeat("*x,", 40) + "]"},
		"empty entries":   {"[" + strings.Repeat("{},", 2000) + "]", "pools: [" + strings.Repeat("*x,", 2000) + "]"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := read("x-x: &x " + tc.anchor + "\n" + inSpec(tc.use))
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || !strings.Contains(err.Error(), "limit of 80 MiB") || allocated > 512 {
			t.Errorf("%s: got %v, after allocating %d MiB", name, err, allocated)
		}
	}
}

func TestReportsEveryFaultOnce(t *testing.T) {
	_, err := read("- {name: a, spec: &s {kind: x, capacity: y}}\n- {name: b, spec: *s, lables: {}}\n---\n[")
	if faults, _ := errors.AsType[Faults](err); len(faults) != 4 {
		t.Errorf("want 4 faults, got:\n%v", err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestRefusesHugeInputBeforeParsingIt(t *testing.T) {
	for want, stdin := range map[string]io.Reader{
		"limit of 32 MiB":  endless{},
		"limit of 2000000": strings.NewReader("[" + strings.Repeat("a,", MaxSeparators)),
	} {
		if _, err := Read([]string{Stdin}, stdin); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadsDirectoriesAndUserDataBesideThem(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"b.yml":   "{name: b, spec: {pools: [{launch: {user_data_file: boot.gz}}]}}",
		"a.yaml":  "{name: a, spec: {launch: {userDataFile: boot.sh}}}",
		"c.JSON":  `{"name": "c"}`,
		".a.yaml": "an editor's copy",
		"boot.sh": "one\r\ntwo",
		"boot.gz": "\x1f\x8b\x00",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	set, err := Read([]string{dir}, nil)
	if err != nil || len(set.Requests) != 3 {
		t.Fatalf("got %v, %v", set, err)
	}
	got := []string{
		set.Requests[0].GetSpec().GetLaunch().GetUserData(),
		string(set.Requests[1].GetSpec().GetPools()[0].GetLaunch().GetUserDataBase64()),
		set.Requests[2].GetName(),
	}
	if diff := cmp.Diff([]string{"one\r\ntwo", "\x1f\x8b\x00", "c"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestLocatesTheDaemonsFaults(t *testing.T) {
	set, err := read(`name: a
---
name: b
spec:
  instanceTypes: [c5.large, m5.large]
  zones: [b, a]
  tags: {x: y, k.io/z: w}
  pools: [{weight: 2}, {weight: 1}]
  launch:
    user_data_base64: aGk=
    volumes: [{device: a}, {device: b, iops: 1}]
`)
	if err != nil {
		t.Fatal(err)
	}
	for field, want := range map[string]string{
		"spot_request.spec.capacity":                   "<stdin>:1:1: a: spec.capacity",
		"spot_requests[1]":                             "<stdin>:3:1: b",
		"spot_requests[1].spec.launch.image":           "<stdin>:9:3: b: spec.launch.image",
		"spot_requests[1].spec.instance_types[1]":      "<stdin>:5:29: b: spec.instance_types[1]",
		"spot_requests[1].spec.zones[0]":               "<stdin>:6:3: b: spec.zones",
		"spot_requests[1].spec.pools[0].weight":        "<stdin>:8:3: b: spec.pools[].weight",
		"spot_requests[1].spec.launch.volumes[1].iops": "<stdin>:11:40: b: spec.launch.volumes[1].iops",
		"spot_requests[1].spec.launch.user_data":       "<stdin>:10:5: b: spec.launch.user_data",
		"spot_requests[1].spec.tags.k.io/z":            "<stdin>:7:16: b: spec.tags.k.io/z",
		`spot_requests[1].spec.tags["k.io/z"]`:         `<stdin>:7:16: b: spec.tags["k.io/z"]`,
		"spot_requests[9].name":                        "spot_requests[9].name",
		"plan_etag":                                    "plan_etag",
	} {
		if got := set.Locate(field, "bad").String(); got != want+": bad" {
			t.Errorf("%s: got %q, want %q", field, got, want)
		}
	}
}
