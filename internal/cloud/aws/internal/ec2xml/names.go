package ec2xml

import (
	"bytes"
	"reflect"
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

// find ignores case, as the SDK does.
func (f fields) find(name []byte) (index int, known bool) {
	if index, known = f[string(name)]; !known {
		index, known = f[string(bytes.ToLower(name))]
	}
	return index, known
}

var fieldsByType sync.Map // from reflect.Type to fields

func fieldsOf(t reflect.Type) fields {
	if known, ok := fieldsByType.Load(t); ok {
		return known.(fields)
	}
	all := fields{}
	for field := range t.Fields() {
		for _, name := range elementsFor(t, field) {
			// PrivateIpAddress keeps its name, though that is also the singular of a list beside it.
			if _, taken := all[strings.ToLower(name)]; field.IsExported() && (!taken || name == field.Name) {
				all[strings.ToLower(name)], all[strings.ToLower(name[:1])+name[1:]] = field.Index[0], field.Index[0]
			}
		}
	}
	fieldsByType.Store(t, all)
	return all
}
