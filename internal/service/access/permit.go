package access

import (
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/refusal"
)

// A Permit is a caller's leave to make one call. It knows the role that the call takes, and so
// which requests the call may act on. The zero Permit allows none. Its errors are refusals.
type Permit struct {
	Caller Caller
	rule   rule
	// call names the call in a denial.
	call string
}

// Admit fails unless the caller may call a gRPC method, such as "/spotd.v1.SpotRequestService/Apply",
// for at least some requests. It comes before the input is decoded.
func Admit(caller Caller, method string) (Permit, error) {
	r, ok := rules[method]
	if !ok {
		return Permit{}, refusal.Newf(refusal.Denied, "permission denied: %s is open to no role, since it has no access rule", path.Base(method))
	}
	call := path.Base(method)
	if method == spotdv1.SpotRequestService_UpdateSpotRequest_FullMethodName {
		call = "any update but a scale, a stop or a start takes admin, and each of those"
	}
	return Permit{caller, r, call}.granted()
}

// ForInput returns the permit for the call's decoded input, which may take a higher role.
func (p Permit) ForInput(input proto.Message) (Permit, error) {
	if r, call, takesMore := ruleForInput(input); takesMore {
		return Permit{p.Caller, r, call}.granted()
	}
	return p, nil
}

func (p Permit) granted() (Permit, error) {
	switch {
	case !slices.ContainsFunc(p.rule.roles, p.Caller.hasSomewhere):
		return Permit{}, p.deny(p.call, "")
	case p.rule.reach == account && !p.AllowsAll():
		return Permit{}, p.CheckAll(p.call + ", which looks at the whole account,")
	}
	return p, nil
}

// Allows reports whether the call may act on a request with these labels: plan it if the call is a plan, change it if it is a change.
func (p Permit) Allows(labels map[string]string) bool {
	return slices.ContainsFunc(p.rule.roles, func(role Role) bool { return p.Caller.Has(role, labels) })
}

// AllowsAll reports whether the call may act on any request, whatever its labels.
func (p Permit) AllowsAll() bool { return slices.ContainsFunc(p.rule.roles, p.Caller.HasEverywhere) }

// Check fails unless the call may act on a request with these labels. Which says what request that is.
func (p Permit) Check(labels map[string]string, which string) error {
	if p.Allows(labels) {
		return nil
	}
	return p.deny(p.call, " for "+which)
}

// CheckAll fails unless the call may act on any request. Doing is the part of the call that needs that.
func (p Permit) CheckAll(doing string) error {
	if p.AllowsAll() {
		return nil
	}
	return p.deny(doing, " with no selector")
}

func (p Permit) deny(doing, where string) error {
	roles := strings.Join(lists.Map(p.rule.roles, Role.String), " or ")
	return refusal.Newf(refusal.Denied, "permission denied: you are %v, and %s takes %s%s; ask for it to be granted in the daemon's config file", p.Caller, doing, roles, where)
}
