package spec

import (
	"math"
	"math/big"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/scaling"
)

// A form is what a string must look like. Ids and names end up in EC2's filters,
// so no form for one admits a wildcard, its escape or a control character.
type form struct {
	// pattern is compiled on first use, or every start of spotcli would pay for all.
	pattern func() *regexp.Regexp
	want    string
}

func newForm(pattern, want string) form {
	return form{sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }), want}
}

func (f form) fits(text string) bool { return f.pattern().MatchString(text) }

func idForm(prefix, what string) form {
	return newForm(prefix+hexID, what+" id, such as "+prefix+"-0123456789abcdef0")
}

func oneOf(words ...string) form {
	return newForm(strings.Join(words, "|"), "one of "+strings.Join(words, ", "))
}

const (
	hexID  = `-[0-9a-f]{1,32}`
	iamARN = `arn:aws[a-z-]*:iam::\d{12}:`
)

var (
	requestName = newForm(`[A-Za-z0-9][\w.-]{0,62}`, "up to 63 letters, digits, '-', '_' and '.', starting with a letter or a digit")
	labelKey    = newForm(`[A-Za-z0-9][\w./-]{0,62}`, "a key of up to 63 letters, digits, '-', '_', '.' and '/', starting with a letter or a digit")
	labelValue  = newForm(`[\w./:@+-]{0,63}`, "up to 63 letters, digits and any of - _ . / : @ +")
	adoptedID   = newForm(`(fleet|sfr|sir|i)-[0-9a-z-]{1,64}`, "an id that starts with fleet-, sfr-, sir- or i-")
	// What XML, and so a reply from EC2, can carry.
	tagText = regexp.MustCompile(`^[^\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]*$`)

	plainName   = newForm(`[^*?\\[:cntrl:][:^ascii:]]{1,255}`, `up to 255 printable ASCII characters other than *, ? and \`)
	typeName    = newForm(`[a-z][a-z0-9-]{0,31}\.[a-z0-9-]{1,32}`, "an instance type, such as m5.large")
	typePattern = newForm(`[a-zA-Z0-9.*-]{1,30}`, "an instance type or a pattern, such as m5.large or c6*")
	subnetID    = idForm("subnet", "a subnet")
	regionName  = newForm(`[a-z]{2,4}(-[a-z]{1,16}){1,3}-\d{1,2}`, "a region, such as us-east-1")
	zoneName    = newForm(`[a-z]{2,4}(-[a-z0-9]{1,16}){2,6}`, "a zone name, such as us-east-1a")
)

// IsRegion reports whether a name has the form of a region's.
func IsRegion(name string) bool { return regionName.fits(name) }

// IsAdoptableID reports whether an id has the form of a fleet's, a Spot Instance request's or an instance's.
func IsAdoptableID(id string) bool { return adoptedID.fits(id) }

// IsInstanceType reports whether a name has the form of an instance type's.
func IsInstanceType(name string) bool { return typeName.fits(name) }

var statistics = []string{"Average", "Sum", "Minimum", "Maximum", "SampleCount"}

const percentile = `p(100|[1-9]?\d(\.\d{1,10})?)`

var forms = map[string]form{
	"Spec.region":         regionName,
	"Spec.instance_types": typeName,
	"Spec.subnets":        subnetID,
	"Spec.zones":          zoneName,
	"Spec.launch_group":   plainName,
	"Spec.zone_group":     plainName,
	"Spec.elastic_ips":    idForm("eipalloc", "an allocation"),
	"Pool.instance_types": typeName,
	"Pool.subnets":        subnetID,
	"Pool.zones":          zoneName,

	"Launch.image":            newForm(`ami`+hexID+`|ssm:[\w./:-]{1,1000}`, "an image id, such as ami-0123456789abcdef0, or ssm: and the name of a parameter"),
	"Launch.key_name":         plainName,
	"Launch.instance_profile": newForm(`(`+iamARN+`instance-profile/([!-~]{1,510}/)?)?[\w+=,.@-]{1,128}`, "the name or ARN of an instance profile"),
	"Launch.security_groups":  idForm("sg", "a security group"),
	"Launch.placement_group":  plainName,
	"Volume.device":           newForm(`(/dev/)?[a-z][a-z0-9]{1,15}`, "a device name, such as /dev/xvdb"),
	"Volume.kms_key":          newForm(`[\w:/-]{1,512}`, "the id, alias or ARN of a KMS key"),
	"Volume.snapshot":         idForm("snap", "a snapshot"),
	"Volume.instance_store":   newForm(`ephemeral(1?\d|2[0-3])`, "ephemeral0 to ephemeral23"),

	"LaunchTemplate.name":    newForm(`[\w./()-]{3,128}`, "3 to 128 letters, digits and any of - _ . / ( )"),
	"LaunchTemplate.id":      idForm("lt", "a launch template"),
	"LaunchTemplate.version": newForm(`[1-9]\d{0,17}|\$Latest|\$Default`, "a version number, $Latest or $Default"),

	"InstanceRequirements.cpu_manufacturers":         oneOf("intel", "amd", "amazon-web-services", "apple"),
	"InstanceRequirements.generations":               oneOf("current", "previous"),
	"InstanceRequirements.allowed_types":             typePattern,
	"InstanceRequirements.excluded_types":            typePattern,
	"InstanceRequirements.accelerator_types":         oneOf("gpu", "fpga", "inference", "media"),
	"InstanceRequirements.accelerator_manufacturers": oneOf("nvidia", "amd", "amazon-web-services", "xilinx", "habana"),
	"InstanceRequirements.accelerator_names":         newForm(`[a-z0-9-]{1,32}`, "a model in EC2's words, such as t4"),

	"Fleet.iam_fleet_role": newForm(iamARN+`role/[!-~]{1,576}`, "a role's ARN, such as arn:aws:iam::123456789012:role/fleet"),
	"Fleet.target_groups":  newForm(`arn:aws[a-z-]*:elasticloadbalancing:[a-z0-9-]{1,32}:\d{12}:targetgroup/[\w-]{1,32}/\w{1,32}`, "a target group's ARN"),
	"Fleet.load_balancers": newForm(`[A-Za-z0-9-]{1,32}`, "the name of a Classic Load Balancer"),

	"CloudWatchMetric.namespace": metricName,
	"CloudWatchMetric.name":      metricName,
	"CloudWatchMetric.statistic": newForm(strings.Join(statistics, "|")+"|"+percentile, strings.Join(statistics, ", ")+" or a percentile such as p99"),
}

type bounds struct{ least, most int32 }

// Any other whole number must only not be negative.
var numberBounds = map[string]bounds{
	"Spec.on_demand_percent":      {0, 100},
	"Launch.ipv6_address_count":   {0, 50},
	"CpuOptions.core_count":       {1, math.MaxInt32},
	"CpuOptions.threads_per_core": {1, 2},
	"Metadata.hop_limit":          {1, 64},
	"Volume.throughput":           {125, 2000},
	"Fleet.pools_to_use":          {1, MaxPools},
}

const longestWait = 7 * 24 * time.Hour

var durationBounds = map[string]struct{ least, most time.Duration }{
	"Fleet.rebalance_delay":    {2 * time.Minute, 2 * time.Hour},
	"Rollout.deadline":         {time.Second, longestWait},
	"Spec.max_runtime":         {time.Second, 365 * 24 * time.Hour},
	"Rollout.max_instance_age": {time.Second, 10 * 365 * 24 * time.Hour},
	"Scaling.scale_in_after":   {0, 24 * time.Hour},
	"Drain.timeout":            {0, longestWait},
	"Fallback.after":           {0, longestWait},
}

// checkField finds the faults that a field has by itself.
func (v *validator) checkField(at location, fd protoreflect.FieldDescriptor, value protoreflect.Value) bool {
	if rule := rows[at.key].Rule(v.s.Kind); rule.Route == Refused {
		v.addf(at.path, "%s", rule.Reason)
		return false
	}
	if fd.IsMap() {
		return false
	}
	for i, item := range items(fd, value) {
		switch x := item.Interface().(type) {
		case string:
			v.checkText(at.path, fd, x)
		case []byte:
			v.checkUserData(at.path, len(x))
		case int32:
			b, ok := numberBounds[shortName(fd)]
			if !ok {
				b = bounds{0, math.MaxInt32}
			}
			v.checkBounds(at.path, x, b, "")
		case float64:
			v.checkNumber(at.path, fd, x)
		case protoreflect.EnumNumber:
			if fd.Enum().Values().ByNumber(x) == nil {
				v.addf(at.path, "%d is not a value that this spotd knows; use a listed one, or upgrade spotd", x)
			}
		case protoreflect.Message:
			if fd.IsList() {
				v.checkKnown(at.index(i).path, x)
			} else {
				v.checkMessage(at.path, fd, x)
			}
		}
	}
	return true
}

func (v *validator) checkKnown(path string, m protoreflect.Message) {
	if len(m.GetUnknown()) > 0 {
		v.addf(path, "holds a field that this spotd does not know; remove it, or upgrade spotd")
	}
}

func (v *validator) checkForm(path, text string, f form) bool {
	ok := f.fits(text)
	if !ok {
		v.addf(path, "%.80q is not valid; use %s", text, f.want)
	}
	return ok
}

func (v *validator) checkBounds(path string, n int32, b bounds, scope string) {
	switch {
	case n >= b.least && n <= b.most:
	case b.most == math.MaxInt32:
		v.addf(path, "%d is out of range%s; use %d or more", n, scope, b.least)
	default:
		v.addf(path, "%d is out of range%s; use %d to %d", n, scope, b.least, b.most)
	}
}

// checkNumber refuses NaN too, which is not above 0.
func (v *validator) checkNumber(path string, fd protoreflect.FieldDescriptor, x float64) {
	switch {
	case fd.Name() == "weight" && !(x > 0 && x <= MaxCapacity):
		v.addf(path, "%v is out of range; use a weight above 0 and up to %d", x, MaxCapacity)
	case !(x > 0) || math.IsInf(x, 1):
		v.addf(path, "%v is out of range; use a finite number above 0", x)
	}
}

func (v *validator) checkUserData(path string, size int) {
	if size > MaxUserData {
		v.addf(path, "is %d bytes, and EC2 allows %d; compress it with gzip, or fetch the rest at boot", size, MaxUserData)
	}
}

// EC2 refuses a lower price, and keeps six decimals.
var lowestPrice = big.NewRat(1, 1000)

const priceDecimals = 6

func (v *validator) checkText(path string, fd protoreflect.FieldDescriptor, text string) {
	if text == "" {
		return // It clears what a pool would inherit.
	}
	switch fd.Name() {
	case "user_data":
		v.checkUserData(path, len(text))
	case "max_price", "max_total_price", "max_hourly_cost":
		_, decimals, _ := strings.Cut(text, ".")
		if price, ok := parseDecimal(text); !ok || price.Cmp(lowestPrice) < 0 || len(decimals) > priceDecimals {
			v.addf(path, "%.80q is not a price; give dollars an hour, from 0.001 and with up to %d decimals, or remove it for no limit", text, priceDecimals)
		}
	case "surge":
		if s, ok := parseSurge(text); !ok || s.percent && s.amount > 100 {
			v.addf(path, "%.80q is not valid; use a whole number of units, or a whole percentage up to 100%%", text)
		}
	case "availability":
		if _, ok := parseAvailability(text); !ok {
			v.addf(path, "%.80q is not valid; use a percentage from 99%% to 99.95%%, such as 99.9%%", text)
		}
	case "private_ip":
		if addr, err := netip.ParseAddr(text); err != nil || !addr.Is4() {
			v.addf(path, "%.80q is not valid; use an IPv4 address within the subnet", text)
		}
	case "days":
		if _, ok := scaling.ParseDays(text); !ok {
			v.addf(path, "%.80q is not valid; use days and ranges of days, such as mon-fri or sat,sun, or leave it out for every day", text)
		}
	case "from", "to":
		if _, ok := scaling.ParseTimeOfDay(text); !ok {
			v.addf(path, "%.80q is not valid; use hours and minutes from 00:00 to 24:00, such as 07:30", text)
		}
	case "time_zone":
		if _, ok := scaling.LoadZone(text); !ok {
			v.addf(path, "%.80q is not an IANA time zone; use a name such as Europe/London, America/New_York or UTC", text)
		}
	case "prometheus":
		v.checkQuery(path, text)
	default:
		v.checkForm(path, text, forms[shortName(fd)])
	}
}

func (v *validator) checkMessage(path string, fd protoreflect.FieldDescriptor, m protoreflect.Message) {
	v.checkKnown(path, m)
	switch m := m.Interface().(type) {
	case *timestamppb.Timestamp:
		if !m.IsValid() {
			v.addf(path, "is not a time; use one up to the year 9999, such as 2050-01-01T00:00:00Z")
		}
	case *durationpb.Duration:
		if b, d := durationBounds[shortName(fd)], m.AsDuration(); !m.IsValid() || d < b.least || d > b.most {
			v.addf(path, "%s is out of range; use %s to %s", spellDuration(d), spellDuration(b.least), spellDuration(b.most))
		}
	case *spotdv1.Range:
		if m.Max != nil && m.GetMin() > *m.Max {
			v.addf(path, "min %d is above max %d; change one of them", m.GetMin(), *m.Max)
		}
	case *spotdv1.InstanceRequirements:
		if m.Vcpus == nil {
			v.addf(path+".vcpus", "is required; give a range, such as {min: 2}")
		}
		if m.MemoryMib == nil {
			v.addf(path+".memory_mib", "is required; give a range, such as {min: 4096}")
		}
		v.excludes(len(m.AllowedTypes) > 0 && len(m.ExcludedTypes) > 0, path+".excluded_types", "allowed_types", "EC2 takes only one of the two lists")
	case *spotdv1.LaunchTemplate:
		if m.Name == nil && m.Id == nil {
			v.addf(path, "names no template; give its name or its id")
		}
		v.excludes(m.Name != nil && m.Id != nil, path+".id", "launch_template.name", "either one names the template")
	}
}
