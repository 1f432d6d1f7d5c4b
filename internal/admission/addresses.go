package admission

import (
	"iter"
	"maps"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// checkAddresses gives a fault to each edit that adds an Elastic IP which another request lists.
// Either would take it from the other whenever it was free for a moment.
func (b *batch) checkAddresses(records iter.Seq[*state.Record]) {
	added := func(e *edit) []string {
		return lists.Filter(e.request.Spec.GetElasticIps(), func(id string) bool { return !slices.Contains(specOf(e.stored).GetElasticIps(), id) })
	}
	adding := lists.Filter(b.edits, func(e *edit) bool { return len(added(e)) > 0 })
	if len(adding) == 0 {
		return
	}
	specs, hidden := map[string]*spotdv1.Spec{}, map[string]bool{}
	for r := range records {
		if !r.Deleting() {
			specs[r.Name()], hidden[r.Name()] = specOf(r), !b.permit.Caller.Sees(labelsOf(r))
		}
	}
	for _, e := range b.edits {
		specs[e.name] = e.request.Spec
	}
	listers := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		for _, id := range specs[name].GetElasticIps() {
			listers[id] = append(listers[id], name)
		}
	}
	for _, e := range adding {
		for _, id := range added(e) {
			switch others := lists.Filter(listers[id], func(name string) bool { return name != e.name }); {
			case len(others) == 0:
			case hidden[others[0]]:
				e.faults = append(e.faults, spec.Faultf("spec.elastic_ips", "%s is listed by a request outside your scope; use another address", id))
			default:
				e.faults = append(e.faults, spec.Faultf("spec.elastic_ips", "%s is listed by the request %s too; remove it there, in the same apply or before", id, others[0]))
			}
		}
	}
}
