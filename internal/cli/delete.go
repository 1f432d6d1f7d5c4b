package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
	"github.com/spotd-project/spotd/internal/spec"
)

func (a *app) delete() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "delete NAME",
		SuggestFor: []string{"destroy", "remove", "rm"},
		Short:      "Remove a request and end its instances",
		Long: `Remove a request with all that it owns in EC2: its fleets or Spot requests, its
instances and its launch templates. It asks first; off a terminal, it needs --yes.
It names the volumes that stay behind. Persistent volumes are kept for the next
request of the same name, unless --discard-disks deletes them. If instances are
protected, it lists them and needs --end-protected.`,
		Example: `  spotcli delete workers --yes --wait
  spotcli delete workers --keep-instances --wait`,
	}
	out, discardDisks := a.addOutput(cmd), addDiscardDisks(cmd)
	wait := a.addWait(cmd, out)
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	keep := cmd.Flags().Bool("keep-instances", false, "leave the instances running, with nothing to replace them")
	endProtected := cmd.Flags().Bool("end-protected", false, "allow ending instances that are protected")
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) (err error) {
		request := &spotdv1.DeleteSpotRequestRequest{Name: args[0], KeepInstances: *keep, DiscardDisks: *discardDisks, EndProtected: *endProtected}
		if !*yes {
			if request.Etag, err = a.confirmDelete(ctx, c, request); err != nil {
				return err
			}
		}
		// Afterwards, the instances may be gone.
		instances, listErr := client.Collect(c.Instances(ctx, request.GetName()))
		r, err := c.DeleteSpotRequest(ctx, request)
		if *yes && (err == nil || client.Reason(err) == spotdv1.ErrorReason_ERROR_REASON_PROTECTED) {
			a.log.Print(a.protectedAmong(request, instances)...)
		}
		if err != nil {
			return err
		}
		out.text(screen.Format("%s is being deleted", r.GetName()))
		if listErr != nil {
			a.log.Printf("cannot list the volumes that outlive its instances: %s", listErr)
		}
		a.besides(out).Print(a.fateOfVolumes(ctx, c, r, request, instances)...)
		return wait.finish(ctx, c, client.Gone, redact(r), r)
	})
}

// protectedAmong names the protected instances that a delete would end.
func (a *app) protectedAmong(request *spotdv1.DeleteSpotRequestRequest, instances []*spotdv1.Instance) []screen.Text {
	if request.GetKeepInstances() {
		return nil
	}
	return a.view().Protected(instances)
}

// fateOfVolumes names the volumes that a delete leaves behind, and the persistent ones that it deletes.
func (a *app) fateOfVolumes(ctx context.Context, c *client.Client, r *spotdv1.SpotRequest, request *spotdv1.DeleteSpotRequestRequest, instances []*spotdv1.Instance) []screen.Text {
	// A delete has to work while AWS does not answer.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	response, err := c.ListStrays(ctx, &spotdv1.ListStraysRequest{Region: r.GetSpec().GetRegion()})
	if err != nil {
		a.log.Printf("cannot list the volumes that earlier instances left: %s", err)
	}
	if request.GetKeepInstances() {
		instances = nil
	}
	discarded := request.GetDiscardDisks() && !request.GetKeepInstances()
	return append(view.FateOfVolumes(r, discarded), view.KeptVolumes(r, instances, response.GetStrays())...)
}

// confirmDelete returns the etag of what the user agreed to delete.
func (a *app) confirmDelete(ctx context.Context, c *client.Client, request *spotdv1.DeleteSpotRequestRequest) (string, error) {
	if !isTerminal(a.in) {
		return "", errors.New("there is no terminal to ask on; add --yes to delete")
	}
	r, err := getRequest(ctx, c, request.GetName())
	if err != nil {
		return "", err
	}
	instances, err := client.Collect(c.Instances(ctx, r.GetName()))
	if err != nil {
		return "", err
	}
	fate, err := fateOfInstances(r, request, instances)
	if err != nil {
		return "", err
	}
	protected := a.protectedAmong(request, instances)
	a.log.Print(protected...)
	if len(protected) > 0 && !request.GetEndProtected() && r.GetDeleteTime() == nil {
		return "", fmt.Errorf("deleting %s would end protected instances; wait for them, or to allow it, add --end-protected", r.GetName())
	}
	a.log.Print(a.fateOfVolumes(ctx, c, r, request, instances)...)
	if agreed, err := ask(ctx, a, screen.Format("Delete %s in %s and %s?", r.GetName(), r.GetSpec().GetRegion(), fate)); !agreed {
		return "", cmp.Or(err, errors.New("nothing was deleted"))
	}
	return r.GetEtag(), nil
}

// fateOfInstances words what a delete does to the instances. It fails where the
// daemon would refuse for the sake of their disks, so that nobody is asked in vain.
func fateOfInstances(r *spotdv1.SpotRequest, request *spotdv1.DeleteSpotRequestRequest, instances []*spotdv1.Instance) (screen.Text, error) {
	count, lasting := view.Count(len(instances), "instance"), spec.KeepsDisks(r.GetSpec())
	// An instance that spotd retires already has its consent.
	staying := slices.ContainsFunc(instances, func(i *spotdv1.Instance) bool { return i.GetDrainCause() != spotdv1.DrainCause_DRAIN_CAUSE_RETIRED })
	switch {
	case lasting && request.GetKeepInstances():
		return "", fmt.Errorf("without its request, EC2 would end an instance of %[1]s at its next interruption; to keep them, run: spotcli release %[1]s", r.GetName())
	case request.GetKeepInstances():
		return "leave its " + count + " running", nil
	case !lasting || !staying:
		return "end its " + count, nil
	case !request.GetDiscardDisks() && r.GetDeleteTime() == nil:
		return "", fmt.Errorf("deleting %s would end instances whose disks were meant to last; to allow it, add --discard-disks", r.GetName())
	}
	return "end its " + count + ", whose disks were meant to last", nil
}

func (a *app) release() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release NAME",
		Short: "Forget a request and leave everything running",
		Long: `Forget a request. Its fleets, Spot requests and instances stay as they are, less
spotd's tags, and EC2 goes on replacing lost capacity and charging for it.`,
		Example: "  spotcli release workers --wait",
	}
	out := a.addOutput(cmd)
	wait := a.addWait(cmd, out)
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		r, err := c.ReleaseSpotRequest(ctx, &spotdv1.ReleaseSpotRequestRequest{Name: args[0]})
		if err != nil {
			return err
		}
		out.text(screen.Format("%s is being released", r.GetName()))
		wait.gone = "released"
		for _, group := range r.GetStatus().GetGroups() {
			out.text(screen.Format("%s stays in EC2", group.GetId()))
		}
		return wait.finish(ctx, c, client.Gone, redact(r), r)
	})
}

// reportKept reads the log, since these events may come before a watch begins.
func (w *waiting) reportKept(ctx context.Context, c *client.Client, gone client.Goal) error {
	for e, err := range c.Events(ctx, gone.Name, 0) {
		if err != nil {
			return err
		}
		if e.GetType() == spotdv1.EventType_EVENT_TYPE_INSTANCE_KEPT && e.GetUid() == gone.UID {
			w.app.besides(w.out).Printf("%s was kept; spotd no longer manages it", e.GetInstance().GetId())
		}
	}
	return nil
}
