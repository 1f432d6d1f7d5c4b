package ec2xml

import (
	"bytes"
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// irregular has the element of each field whose name follows none of the rules in [elementsFor].
// A test holds both to the SDK's generated code.
var irregular = map[string]string{
	"FleetData.Instances":                          "fleetInstanceSet",
	"Instance.PublicDnsName":                       "dnsName",
	"Instance.PublicIpAddress":                     "ipAddress",
	"Instance.SecurityGroups":                      "groupSet",
	"Instance.State":                               "instanceState",
	"Instance.StateTransitionReason":               "reason",
	"InstanceNetworkInterfaceSpecification.Groups": "SecurityGroupId",
	"LaunchSpecification.SecurityGroups":           "groupSet",
	"ProductCode.ProductCodeId":                    "productCode",
	"ProductCode.ProductCodeType":                  "type",
	"SpotFleetLaunchSpecification.SecurityGroups":  "groupSet",
	"Volume.State":                                 "status",
	"VolumeAttachment.State":                       "status",
}

// elementsFor returns the names that EC2 may give a field's element. A list such as Tags may be tags, tagsSet, tag or tagSet.
func elementsFor(owner reflect.Type, field reflect.StructField) []string {
	if name, ok := irregular[owner.Name()+"."+field.Name]; ok {
		return []string{name}
	}
	if field.Type.Kind() != reflect.Slice {
		return []string{field.Name}
	}
	singular := strings.TrimSuffix(field.Name, "s")
	if strings.HasSuffix(singular, "se") || strings.HasSuffix(singular, "xe") { // as in Statuses and Prefixes, but not Licenses
		return []string{field.Name, field.Name + "Set", singular + "Set", singular[:len(singular)-1], singular[:len(singular)-1] + "Set"}
	}
	return []string{field.Name, field.Name + "Set", singular, singular + "Set"}
}

// fields has the index of a struct's field for each name of an element: in lower case, and as EC2 usually spells it.
type fields map[string]int

// unwanted stands for the index of a field that is not selected.
const unwanted = -1

// find ignores case, as the SDK does.
func (f fields) find(name []byte) (index int, wanted bool) {
	index, known := f[string(name)]
	if !known {
		index, known = f[string(bytes.ToLower(name))]
	}
	return index, known && index != unwanted
}

// A Selection says which fields are decoded. It is safe for concurrent use.
type Selection struct {
	only   map[reflect.Type][]string
	byType sync.Map // from reflect.Type to fields
}

var everything = new(Selection)

// Select leaves out all but the named fields of some types. Other types are decoded whole.
func Select(only map[reflect.Type][]string) *Selection { return &Selection{only: only} }

type selectionKey struct{}

// In returns a context whose calls decode only the selection. Their results are for reading only, since equal texts share a pointer.
func (s *Selection) In(ctx context.Context) context.Context {
	return context.WithValue(ctx, selectionKey{}, s)
}

func selectionOf(ctx context.Context) *Selection {
	s, _ := ctx.Value(selectionKey{}).(*Selection)
	return cmp.Or(s, everything)
}

func (s *Selection) fieldsOf(t reflect.Type) fields {
	if known, ok := s.byType.Load(t); ok {
		return known.(fields)
	}
	all := fields{}
	for field := range t.Fields() {
		index := field.Index[0]
		if only, limited := s.only[t]; limited && !slices.Contains(only, field.Name) {
			index = unwanted
		}
		for _, name := range elementsFor(t, field) {
			lower, usual := strings.ToLower(name), strings.ToLower(name[:1])+name[1:]
			// PrivateIpAddress keeps its name, though that is also the singular of a list beside it.
			if _, taken := all[lower]; field.IsExported() && (!taken || name == field.Name) {
				all[lower], all[usual] = index, index
			}
		}
	}
	s.byType.Store(t, all)
	return all
}
