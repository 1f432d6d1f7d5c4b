package admission

import (
	"slices"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
)

// maxListedBytes keeps a list of names within the header that an error travels in.
const maxListedBytes = 2 << 10

// diskConsent is a caller's leave to end instances whose disks were meant to last.
type diskConsent struct {
	// unnamed is for whichever request loses disks, if only one does.
	unnamed bool
	named   []string
}

// check is the one place that asks whether the caller has consented. It takes
// the names of all the requests that would lose disks by the call.
func (c diskConsent) check(doing string, losing ...string) error {
	const harm = "would end instances whose disks were meant to last, since their interruption_behavior is stop or hibernate"
	switch allNamed := !slices.ContainsFunc(losing, func(name string) bool { return !slices.Contains(c.named, name) }); {
	case allNamed, c.unnamed && len(losing) == 1:
		return nil
	case len(losing) == 1:
		return refusal.Newf(refusal.DisksAtRisk, "%s %s %s; pass --discard-disks (discard_disks) to allow that", doing, losing[0], harm)
	}
	list := strings.Join(losing, ",")
	if len(list) > maxListedBytes {
		list = list[:strings.LastIndex(list[:maxListedBytes], ",")] + ",… with the others that plan shows"
	}
	return refusal.Newf(refusal.DisksAtRisk, "%s %s %s; to allow that, name each of these requests in discard_disks_of: --discard-disks=%s",
		doing, refusal.FirstFew(losing), harm, list)
}

func losesDisks(impact *spotdv1.Impact) bool {
	return impact.GetDiscardsDisks() || len(impact.GetDiscardedInstances()) > 0
}
