package spec

import (
	"cmp"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/scaling"
)

// Canonical returns a copy of s in the one spelling that is stored and compared,
// with spotd's defaults filled in, except for region and capacity. It is
// idempotent. A value that it cannot read stays, so that Validate can refuse it.
func Canonical(s *spotdv1.Spec) *spotdv1.Spec {
	c := &spotdv1.Spec{}
	proto.Merge(c, s)
	given := launches(s)
	for i, l := range launches(c) {
		if b, ok := l.UserDataSource.(*spotdv1.Launch_UserDataBase64); ok && utf8.Valid(b.UserDataBase64) {
			l.UserDataSource = &spotdv1.Launch_UserData{UserData: string(b.UserDataBase64)}
		}
		shareUserData(l, given[i])
	}
	tidy(c.ProtoReflect(), false)
	for _, t := range []*timestamppb.Timestamp{c.ValidFrom, c.ValidUntil} {
		if t.IsValid() {
			t.Nanos = 0
		}
	}
	if d := c.Fleet.GetRebalanceDelay(); d.IsValid() {
		d.Nanos = 0
	}
	fillDefaults(c)
	for _, l := range launches(c) {
		l.Volumes = sortedSet(l.Volumes, (*spotdv1.Volume).GetDevice)
	}
	c.Pools = sortedSet(c.Pools, func(p *spotdv1.Pool) string {
		return strings.Join(slices.Concat(p.InstanceTypes, p.Subnets, p.Zones), " ")
	})
	if c.Scaling != nil {
		tidyScaling(c.Scaling)
	}
	return c
}

// tidyScaling respells time zones, and orders windows by when they open and metrics by their names.
func tidyScaling(policy *spotdv1.Scaling) {
	// An unknown zone costs a search of the disk, and a list this long is refused anyway.
	for _, w := range policy.Schedule[:min(len(policy.Schedule), MaxList)] {
		if zone, ok := scaling.LoadZone(w.GetTimeZone()); ok {
			w.TimeZone = new(zone.String())
		}
	}
	policy.Schedule = sortedSet(policy.Schedule, func(w *spotdv1.Window) string { return w.GetFrom() + " " + scaling.Describe(w) })
	policy.Metrics = sortedSet(policy.Metrics, func(m *spotdv1.Metric) string { return string(scaling.QueryOf(m)) })
}

// shareUserData has a clone use its original's binary user data, as it does text, which nothing changes in place.
func shareUserData(clone, original *spotdv1.Launch) {
	if b, ok := clone.GetUserDataSource().(*spotdv1.Launch_UserDataBase64); ok {
		b.UserDataBase64 = original.GetUserDataBase64()
	}
}

// tidy respells m's strings and clears what is empty. In an overlay, which is a
// pool's launch, an empty string stays, since it clears what would be inherited.
func tidy(m protoreflect.Message, overlay bool) {
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case fd.Kind() == protoreflect.StringKind && fd.IsList():
			tidySet(fd, v.List(), overlay)
		case fd.Kind() == protoreflect.StringKind:
			if text := respell(fd, v.String()); text != "" || overlay {
				m.Set(fd, protoreflect.ValueOfString(text))
			} else {
				m.Clear(fd)
			}
		case isLeaf(fd):
		case fd.IsList():
			for _, item := range items(fd, v) {
				tidy(item.Message(), false)
			}
		default:
			tidy(v.Message(), overlay || shortName(fd) == "Pool.launch")
			// These ask for something even when they are empty, and must be told what they lack.
			if name := fd.Name(); isEmpty(v.Message()) && name != "fallback" && name != "scaling" && name != "cloudwatch" {
				m.Clear(fd)
			}
		}
		return true
	})
}

func tidySet(fd protoreflect.FieldDescriptor, list protoreflect.List, overlay bool) {
	var words []string
	for i := range list.Len() {
		for word := range strings.SplitSeq(list.Get(i).String(), ",") {
			if word = respell(fd, word); word != "" {
				words = append(words, word)
			}
		}
	}
	if overlay && len(words) == 0 {
		words = []string{""}
	}
	list.Truncate(0)
	for _, word := range set(words) {
		list.Append(protoreflect.ValueOfString(word))
	}
}

func respell(fd protoreflect.FieldDescriptor, text string) string {
	if fd.Name() == "user_data" {
		return text
	}
	text = strings.TrimSpace(text)
	switch fd.Name() {
	case "max_price", "max_total_price", "max_hourly_cost":
		if price, ok := parseDecimal(text); ok {
			return spellDecimal(price)
		}
	case "availability":
		if percent, ok := parseAvailability(text); ok {
			return spellDecimal(percent) + "%"
		}
	case "surge":
		if s, ok := parseSurge(text); ok {
			return s.String()
		}
	case "days":
		if days, ok := scaling.ParseDays(text); ok {
			return days.String()
		}
	case "from", "to":
		if t, ok := scaling.ParseTimeOfDay(text); ok {
			return t.String()
		}
	case "statistic":
		return respellStatistic(text)
	case "version":
		if n, err := strconv.ParseUint(text, 10, 63); err == nil {
			return strconv.FormatUint(n, 10)
		}
		for _, alias := range []string{"$Latest", "$Default"} {
			if strings.EqualFold(text, alias) {
				return alias
			}
		}
	case "cpu_manufacturers", "generations", "accelerator_types", "accelerator_manufacturers", "accelerator_names":
		return strings.ToLower(text)
	}
	return text
}

var (
	wordBreaks     = strings.NewReplacer("_", "", "-", "", " ", "")
	percentileForm = newForm(percentile, "")
)

func respellStatistic(text string) string {
	if i := slices.IndexFunc(statistics, func(name string) bool { return strings.EqualFold(name, wordBreaks.Replace(text)) }); i >= 0 {
		return statistics[i]
	}
	if lower := strings.ToLower(text); percentileForm.fits(lower) {
		return lower
	}
	return text
}

// The bounds keep big.Rat from spending time and memory on a hostile number.
var decimal = regexp.MustCompile(`^(\d{1,20}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?$`)

func parseDecimal(text string) (*big.Rat, bool) {
	if !decimal.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

func spellDecimal(n *big.Rat) string {
	digits, _ := n.FloatPrec()
	return n.FloatString(digits)
}

// set sorts words in place and returns them without repeats.
func set(words []string) []string {
	slices.Sort(words)
	return slices.Compact(words)
}

// sortedSet orders messages by name and then by content, and drops repeats.
func sortedSet[M proto.Message](list []M, name func(M) string) []M {
	type keyed struct {
		name, content string
		message       M
	}
	all := make([]keyed, len(list))
	for i, m := range list {
		all[i] = keyed{name(m), fingerprint(m), m}
	}
	slices.SortFunc(all, func(a, b keyed) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.content, b.content))
	})
	var sorted []M
	for i, k := range all {
		if i == 0 || k.content != all[i-1].content {
			sorted = append(sorted, k.message)
		}
	}
	return sorted
}
