package cli

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/manifest"
)

// specFiles is the input of plan, apply and doctor.
type specFiles struct {
	*manifest.Set
	paths    []string
	takeOver bool
}

// addSpecFiles reads the files before the command connects, so that faults in
// them show even where there is no daemon.
func (a *app) addSpecFiles(cmd *cobra.Command) *specFiles {
	files := addFileFlags(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return files.read(cmd, a.in) }
	return files
}

func addFileFlags(cmd *cobra.Command) *specFiles {
	files := &specFiles{Set: &manifest.Set{}}
	addPaths(cmd, &files.paths)
	cmd.Flags().BoolVar(&files.takeOver, "take-over", false, "allow adopting EC2 objects that carry another spotd's tags")
	return files
}

var specExtensions = []string{"yaml", "yml", "json"}

func addPaths(cmd *cobra.Command, paths *[]string) {
	cmd.Flags().StringArrayVarP(paths, "file", "f", nil, "a spec `FILE`, a directory of them, or - for standard input; may be repeated")
	_ = cmd.MarkFlagFilename("file", specExtensions...) // The flag exists.
}

func checkPaths(cmd *cobra.Command, paths []string) error {
	if len(paths) == 0 || slices.Contains(paths, "") {
		return usageError(cmd, errors.New("name the spec files with -f FILE, -f DIR or -f -"))
	}
	return nil
}

func (f *specFiles) read(cmd *cobra.Command, stdin io.Reader) error {
	if err := checkPaths(cmd, f.paths); err != nil {
		return err
	}
	set, err := interruptible(cmd.Context(), func() (*manifest.Set, error) { return manifest.Read(f.paths, stdin) })
	if err == nil {
		f.Set = set
	}
	return err
}

func (f *specFiles) plan(ctx context.Context, c *client.Client, pruneSelector string) (*spotdv1.PlanResponse, error) {
	response, err := c.Plan(ctx, &spotdv1.PlanRequest{SpotRequests: f.Requests, TakeOver: f.takeOver, PruneSelector: pruneSelector})
	if err != nil {
		return nil, locate(f.Set, err)
	}
	return response, nil
}

// interruptible lets Ctrl-C end a read of standard input, which is left behind.
func interruptible[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, errors.New("interrupted; nothing was changed")
	}
}

func (a *app) plan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE|DIR|-",
		Short: "Show what apply would do, and change nothing",
		Long: `Show what apply would do, from a fresh read of EC2, and change nothing: each
changed field, whether the fleet is kept, how many instances are replaced, the
lowest ready capacity on the way, and the hourly cost. With --prune, it also shows
the requests that apply would delete.`,
		Example: `  spotcli plan -f workers.yaml
  spotcli plan -f specs/ --prune -l team=ci
  spotcli plan -f specs/ --detailed-exitcode -o json`,
	}
	files, out, prune := a.addSpecFiles(cmd), a.addOutput(cmd), addPruning(cmd)
	cmd.Flags().BoolP("yes", "y", false, "has no effect, since a plan never asks")
	detailed := cmd.Flags().Bool("detailed-exitcode", false, "exit with 2 if there are changes")
	return a.command(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := prune.begin(ctx, c, files, a.log); err != nil {
			return err
		}
		response, err := files.plan(ctx, c, prune.selector())
		if err != nil {
			return err
		}
		if err := out.print(response, func() []screen.Text { return a.view().Plans(response.GetPlans()) }); err != nil {
			return err
		}
		a.log.Print(a.log.Paint(screen.Faint, screen.Format("To apply this plan and no other: --plan-etag %s", response.GetEtag())))
		changes := slices.ContainsFunc(response.GetPlans(), func(p *spotdv1.Plan) bool { return p.GetAction() != spotdv1.Action_ACTION_NONE })
		if *detailed && changes {
			return exitPlanHasChanges
		}
		return nil
	})
}

func (a *app) apply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Create or change requests from spec files",
		Long: `Create or change requests from spec files. All are accepted together, or none
is. It returns once the change is stored, and EC2 follows; with --wait, it returns
once the capacity is ready.

Apply deletes requests only with --prune: those that meet -l and are not in the
files. It asks first; off a terminal, it needs --yes or --plan-etag.`,
		Example: `  spotcli apply -f workers.yaml --wait
  spotcli apply -f specs/ --prune -l team=ci
  spotcli apply -f specs/ --discard-disks=dev-ann,dev-bob
  spotcli apply -f specs/ --plan-etag "$(jq -r .etag plan.json)"`,
	}
	files, out, consent := a.addSpecFiles(cmd), a.addOutput(cmd), addDiskConsent(cmd)
	wait, prune := a.addWait(cmd, out), addPruning(cmd)
	wait.keepsNone = true
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask before pruning")
	endProtected := cmd.Flags().Bool("end-protected", false, "allow ending the protected instances of pruned requests")
	etag := cmd.Flags().String("plan-etag", "", "refuse unless all is as it was in the plan that printed this `ETAG`")
	return a.command(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if *etag == "" && cmd.Flags().Changed("plan-etag") {
			return errors.New("--plan-etag is empty; give the etag that plan printed, or leave the flag out")
		}
		if *endProtected && !prune.wanted {
			return usageError(cmd, errors.New("--end-protected is only for --prune; any other change waits for protected instances"))
		}
		request := &spotdv1.ApplyRequest{
			SpotRequests: files.Requests, PlanEtag: *etag, DiscardDisks: consent.unnamed, DiscardDisksOf: consent.names, TakeOver: files.takeOver,
			PruneSelector: prune.selector(), EndProtected: *endProtected,
		}
		err := prune.begin(ctx, c, files, a.log)
		if err == nil && prune.wanted && !*yes && *etag == "" {
			request.PlanEtag, err = confirmPruning(ctx, a, c, files, request)
		}
		if err != nil {
			return err
		}
		response, err := c.Apply(ctx, request)
		if err != nil {
			return locate(files.Set, err)
		}
		var requests []*spotdv1.SpotRequest
		for _, result := range response.GetResults() {
			out.text(a.view().Applied(result, consent.covers(result.GetPlan().GetName()))...)
			requests = append(requests, redact(result.GetSpotRequest()))
		}
		return wait.finish(ctx, c, readyOrGone, response, requests...)
	})
}

func readyOrGone(r *spotdv1.SpotRequest) client.Goal {
	if r.GetDeleteTime() != nil {
		return client.Gone(r)
	}
	return client.Ready(r)
}
