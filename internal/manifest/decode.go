package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
)

// Past this many faults the input is not a spec file, and more would not help.
const maxFaults = 2000

// decoder gathers the requests and the faults of all files.
type decoder struct {
	set    Set
	faults Faults

	// What is being read.
	file, dir, request string
	// partial is set once the request has had a fault.
	partial bool

	named    map[string]Position
	reported map[Fault]bool

	// size is that of the call that the requests would make, but for texts.
	size spec.Size

	userData     map[string][]byte // by path
	userDataSize int               // of every use
}

func newDecoder() *decoder {
	return &decoder{set: Set{spill: spill{}}, named: map[string]Position{}, reported: map[Fault]bool{}, userData: map[string][]byte{}}
}

// record keeps a fault, unless it is an anchor's that another use has shown.
func (d *decoder) record(f Fault) {
	same := Fault{Position: f.Position, Message: f.Message}
	if d.reported[same] || d.exhausted() {
		return
	}
	if d.reported[same] = true; len(d.faults) == maxFaults {
		f = Fault{Position: f.Position, Message: "too many faults; the rest was not read"}
	}
	d.faults = append(d.faults, f)
}

func (d *decoder) exhausted() bool { return len(d.faults) > maxFaults || d.size > spec.MaxCallSize }

// count adds a value to the size, and reports whether there is room for it.
func (d *decoder) count(n *yaml.Node, size spec.Size) bool {
	if d.size+size > spec.MaxCallSize {
		d.fault(n, "", fmt.Sprintf("with their aliases and comma lists written out, the requests are larger than the limit of %d MiB for one call; split them", spec.MaxCallSize>>20))
	}
	d.size += size
	return !d.exhausted()
}

func (d *decoder) fault(n *yaml.Node, path, message string) {
	d.partial = true
	d.record(Fault{Position: positionOf(d.file, n), Request: d.request, Path: path, Message: d.set.spill.unquote(n, message)})
}

// unknown refuses a key that is no field.
func (d *decoder) unknown(key *yaml.Node, path, message string) {
	if d.set.spill.mayName(key) {
		path = join(path, clip(key.Value))
	} else if d.set.spill[key] {
		message += indentHint
	}
	d.fault(key, path, message)
}

// entries is nil, with a fault, unless n is a mapping.
func (d *decoder) entries(n *yaml.Node, path string, identity func(string) string) []entry {
	if !d.count(n, spec.FieldSize) || !d.expect(n, yaml.MappingNode, path) {
		return nil
	}
	return entries(n, identity, func(at *yaml.Node, message string) { d.fault(at, path, message) })
}

func (d *decoder) expect(n *yaml.Node, kind yaml.Kind, path string) bool {
	shapes := map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "key: value pairs"}
	switch {
	case foreignTag(n):
		d.fault(n, path, fmt.Sprintf("spotd does not know the tag %s; quote a value that starts with !", d.set.spill.show(n, clip(n.Tag))))
	case n.Kind != kind:
		d.fault(n, path, fmt.Sprintf("expected %s, not %s", shapes[kind], shapes[n.Kind]))
	default:
		return true
	}
	return false
}

// document reads a request, a list of them, or a ListSpotRequestsResponse.
func (d *decoder) document(n *yaml.Node) {
	for _, item := range items(n) {
		if d.exhausted() {
			break
		}
		d.request, d.partial = d.nameIn(item), false
		// As in Compose files, x- keys are a home for anchors.
		fields := slices.DeleteFunc(d.entries(item, "", fold), func(e entry) bool {
			return strings.HasPrefix(strings.ToLower(e.key.Value), "x-")
		})
		if slices.ContainsFunc(fields, func(e entry) bool { return fold(e.key.Value) == "spotrequests" }) {
			d.listing(fields)
		} else if len(fields) > 0 {
			d.spotRequest(item, fields)
		}
	}
	d.request = ""
}

func (d *decoder) listing(fields []entry) {
	for _, e := range fields {
		switch fold(e.key.Value) {
		case "spotrequests":
			d.document(e.value)
		case "nextpagetoken":
		default:
			d.unknown(e.key, "", "unknown field beside spot_requests")
		}
	}
}

func (d *decoder) nameIn(n *yaml.Node) string {
	if e, ok := lookUp(n, "name", fold); ok && !isNull(e.value) && !d.set.spill[e.value] {
		return clip(e.value.Value)
	}
	return ""
}

func (d *decoder) spotRequest(n *yaml.Node, fields []entry) {
	request := &spotdv1.SpotRequest{}
	d.fields(fields, request.ProtoReflect(), "")
	d.set.Requests = append(d.set.Requests, request)
	d.set.origins = append(d.set.origins, origin{d.file, n, d.partial})
	if name, ok := lookUp(n, "name", fold); ok && request.GetName() != "" {
		at := name.value
		if name.merged {
			at = n
		}
		if first, taken := d.named[request.GetName()]; taken {
			d.fault(at, "name", fmt.Sprintf("the name is given twice, first at %s", first))
		} else {
			d.named[request.GetName()] = positionOf(d.file, at)
		}
	}
}

func (d *decoder) fields(list []entry, message protoreflect.Message, path string) {
	if message.Descriptor() == windowType {
		list = rejoinDays(list)
	}
	var userDataKey *yaml.Node
	for _, e := range list {
		if d.exhausted() {
			return
		}
		field := fieldNamed(message.Descriptor(), e.key.Value)
		fromFile := message.Descriptor() == launchType && fold(e.key.Value) == fold(userDataFile)
		switch {
		case field == nil && !fromFile:
			d.unknown(e.key, path, unknownKey(message.Descriptor(), e.key.Value))
			continue
		case fromFile || isUserData(field):
			if !d.admitUserData(e, userDataKey, path) {
				continue
			}
			userDataKey = e.key
		}
		if fromFile {
			d.readUserData(e.value, message.Interface().(*spotdv1.Launch), join(path, userDataFile))
		} else if declared(field) && !isNull(e.value) {
			d.field(e.value, message, field, join(path, string(field.Name())))
		}
	}
}

func (d *decoder) field(n *yaml.Node, message protoreflect.Message, field protoreflect.FieldDescriptor, path string) {
	switch {
	case field.IsMap():
		d.stringMap(n, message.Mutable(field).Map(), path)
	case field.IsList() && isSection(field):
		list := message.Mutable(field).List()
		for i, item := range items(n) {
			if d.exhausted() {
				return
			}
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			d.fields(d.entries(item, itemPath, fold), list.AppendMutable().Message(), itemPath)
		}
	case field.IsList():
		d.stringList(n, message.Mutable(field).List(), path)
	case field == daysField && n.Kind == yaml.SequenceNode:
		d.dayList(n, message, path)
	case isSection(field):
		d.fields(d.entries(n, path, fold), message.Mutable(field).Message(), path)
	case d.count(n, spec.FieldSize) && d.expect(n, yaml.ScalarNode, path):
		if value, err := parseScalar(field, n); err != nil {
			d.fault(n, path, err.Error())
		} else {
			message.Set(field, value)
		}
	}
}

// stringList splits at commas, as AWS does; no name or id can hold one.
func (d *decoder) stringList(n *yaml.Node, list protoreflect.List, path string) {
	for _, item := range items(n) {
		if !d.count(item, itemSize(item)) {
			return
		}
		if !d.expect(item, yaml.ScalarNode, path) {
			continue
		}
		if item.Value == "" {
			// In a pool's launch, this clears the list that would be inherited.
			list.Append(protoreflect.ValueOfString(""))
		}
		for part := range strings.FieldsFuncSeq(item.Value, func(r rune) bool { return r == ',' || r == '\n' }) {
			if part = strings.TrimSpace(part); part != "" {
				list.Append(protoreflect.ValueOfString(part))
			}
		}
	}
}

func itemSize(item *yaml.Node) spec.Size {
	return spec.ItemSize * spec.Size(1+strings.Count(item.Value, ",")+strings.Count(item.Value, "\n"))
}

var hashWord = regexp.MustCompile(`^#\S`)

// stringMap keeps keys and values as typed, whatever YAML takes them for.
func (d *decoder) stringMap(n *yaml.Node, m protoreflect.Map, path string) {
	for _, e := range d.entries(n, path, verbatim) {
		entryPath := path
		if !d.set.spill[e.key] {
			entryPath = join(path, clip(e.key.Value))
		}
		switch {
		case !d.count(e.key, spec.FieldSize):
			return
		case isNull(e.value) && e.value.Value != "":
			// null leaves a key out, even one that was merged in.
		case isNull(e.value) && n.Style&yaml.FlowStyle != 0:
			// {a:b} and {a: b,c} would pass for keys with empty values.
			d.fault(e.key, entryPath, `no value; write key: value with a space, quote a value that holds a comma, and write "" for an empty one`)
		case isNull(e.value) && hashWord.MatchString(e.key.LineComment+e.value.LineComment):
			d.fault(e.key, entryPath, "YAML takes a value that starts with # for a comment; quote it")
		case d.expect(e.value, yaml.ScalarNode, entryPath):
			m.Set(protoreflect.ValueOfString(e.key.Value).MapKey(), protoreflect.ValueOfString(e.value.Value))
		}
	}
}
