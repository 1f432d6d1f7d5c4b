package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
)

// pruning is the value of --prune and -l.
type pruning struct {
	wanted bool
	// terms has each -l. If only the last counted, more would be deleted than the user meant.
	terms  []string
	parsed spec.Selector
}

func addPruning(cmd *cobra.Command) *pruning {
	p := &pruning{}
	cmd.Flags().BoolVar(&p.wanted, "prune", false, "also delete the requests that meet -l and are not in the files")
	cmd.Flags().StringArrayVarP(&p.terms, "selector", "l", nil, "prune only requests whose labels meet all these `TERMS`: k=v, k!=v, k or !k, with commas")
	cmd.Args = cobra.MatchAll(operands, func(cmd *cobra.Command, _ []string) error {
		if err := p.parse(); err != nil {
			return usageError(cmd, err)
		}
		return nil
	})
	return p
}

func (p *pruning) selector() string { return strings.Join(p.terms, ",") }

func (p *pruning) parse() (err error) {
	switch {
	case !p.wanted && len(p.terms) > 0:
		return errors.New("-l only says what --prune may delete, and does not choose among the files' requests; add --prune, or leave -l out")
	case p.wanted && strings.TrimSpace(p.selector()) == "":
		return errors.New("--prune needs a selector that says which requests these files answer for, such as -l team=ci")
	}
	p.parsed, err = spec.ParseSelector(p.selector())
	return err
}

// begin makes sure that the daemon prunes, and warns of the requests that no later prune would find.
func (p *pruning) begin(ctx context.Context, c *client.Client, files *specFiles, log *screen.Screen) error {
	if !p.wanted {
		return nil
	}
	if files.StdinIsEmpty() {
		return errors.New("standard input has no requests, so --prune would delete the ones that it should have listed; check the command that writes it")
	}
	if prunes, err := daemonPrunes(ctx, c, p.selector()); !prunes {
		return cmp.Or(err, errors.New("this spotd is too old for --prune, and would ignore it; upgrade spotd, or leave the flag out"))
	}
	for i, r := range files.Requests {
		if !p.parsed.Matches(r.GetLabels()) {
			at := files.Locate(fmt.Sprintf("spot_requests[%d].labels", i), "")
			log.Printf("%s: warning: %s does not meet %s, so it will not be pruned once it leaves the files", at.Position, at.Request, p.selector())
		}
	}
	return nil
}

// daemonPrunes plans no requests. A daemon that knows the selector refuses that, while an earlier one ignores the selector.
func daemonPrunes(ctx context.Context, c *client.Client, selector string) (bool, error) {
	_, err := c.Plan(ctx, &spotdv1.PlanRequest{PruneSelector: selector})
	if client.Reason(err) == spotdv1.ErrorReason_ERROR_REASON_INVALID {
		return true, nil
	}
	return false, err
}

// confirmPruning returns the etag of the plan that the user agreed to. A plan that deletes nothing needs
// no answer, and its etag still keeps the apply from deleting what has come to match since.
func confirmPruning(ctx context.Context, a *app, c *client.Client, files *specFiles, apply *spotdv1.ApplyRequest) (string, error) {
	if !isTerminal(a.in) {
		return "", errors.New("there is no terminal to ask on; to prune, add --yes, or the --plan-etag of a plan that you have read")
	}
	response, err := files.plan(ctx, c, apply.GetPruneSelector())
	if err != nil {
		return "", err
	}
	deletions := lists.Filter(response.GetPlans(), func(p *spotdv1.Plan) bool { return p.GetAction() == spotdv1.Action_ACTION_DELETE })
	if len(deletions) == 0 {
		return response.GetEtag(), nil
	}
	a.log.Print(view.View{Palette: a.log.Palette, Now: a.view().Now}.Plans(response.GetPlans())...)
	var instances int32
	for _, p := range deletions {
		impact, named := p.GetImpact(), slices.Contains(apply.GetDiscardDisksOf(), p.GetName())
		instances += impact.GetRemovedInstances()
		// Nobody is to be asked in vain, or without hearing of the volumes that only the flag puts at stake.
		switch {
		case impact.GetProtectedInstances() > 0 && !apply.GetEndProtected():
			return "", fmt.Errorf("deleting %s would end protected instances; wait for them, or to allow it, add --end-protected", p.GetName())
		case impact.GetDiscardsDisks() && !named && !apply.GetDiscardDisks():
			return "", fmt.Errorf("deleting %s would end instances whose disks were meant to last; to allow it, add --discard-disks as the plan shows", p.GetName())
		case named:
			r, err := getRequest(ctx, c, p.GetName())
			if err != nil {
				return "", err
			}
			a.log.Print(view.FateOfVolumes(r, true)...)
		}
	}
	question := screen.Format("Apply this, and delete %s with %s?", view.Count(len(deletions), "request"), view.Count(instances, "instance"))
	if agreed, err := ask(ctx, a, question); !agreed {
		return "", cmp.Or(err, errors.New("nothing was changed"))
	}
	return response.GetEtag(), nil
}
