package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
	"github.com/spotd-project/spotd/internal/manifest"
	"github.com/spotd-project/spotd/internal/spec"
)

func addSelector(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("selector", "l", "", "only requests whose labels meet all these `TERMS`: k=v, k!=v, k or !k, with commas")
}

func (a *app) get() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "get [NAME]",
		SuggestFor: []string{"list", "ls", "status"},
		Short:      "List requests, or print them as spec files",
		Long: `List requests, or one. With -o yaml, print them as spec files that apply as no
change, with spotd's defaults left out.`,
		Example: `  spotcli get -l team=ci
  spotcli get workers -o yaml > workers.yaml
  spotcli get workers -o json | jq .status.readyCapacity`,
	}
	out, selector := a.addOutput(cmd, formatYAML), addSelector(cmd)
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) (err error) {
		var requests []*spotdv1.SpotRequest
		switch {
		case len(args) == 0:
			requests, err = client.Collect(c.Requests(ctx, *selector))
		case *selector != "":
			err = usageError(cmd, errors.New("give a name or a selector, not both"))
		default:
			requests = make([]*spotdv1.SpotRequest, 1)
			requests[0], err = getRequest(ctx, c, args[0])
		}
		switch {
		case err != nil:
			return err
		case out.is(formatYAML):
			files, err := specFile(requests...)
			a.out.PrintData(files)
			return err
		case out.is(formatJSON) && len(args) == 1:
			return out.json(requests[0])
		}
		none := screen.Text("No requests yet. Create one with: spotcli apply -f FILE")
		if *selector != "" {
			none = screen.Format("No request's labels meet %s.", *selector)
		}
		return out.print(&spotdv1.ListSpotRequestsResponse{SpotRequests: requests},
			a.orNote(len(requests), none, func() []screen.Text { return a.view().Requests(requests) }))
	})
}

// specFile writes stored requests as a person would have, without defaults.
func specFile(requests ...*spotdv1.SpotRequest) ([]byte, error) {
	minimal := make([]*spotdv1.SpotRequest, len(requests))
	for i, r := range requests {
		minimal[i] = &spotdv1.SpotRequest{Name: r.GetName(), Labels: r.GetLabels(), Spec: spec.Minimal(r.GetSpec())}
		if len(r.GetAdopt()) == 0 {
			continue
		}
		// A spec that is valid only because it was adopted has to say so, or validate would refuse it.
		if faults, _ := spec.ValidateOffline(minimal[i], time.Now()); len(faults) > 0 {
			minimal[i].Adopt = r.GetAdopt()
		}
	}
	return manifest.Marshal(minimal...)
}

func (a *app) describe() *cobra.Command {
	const instancesShown, eventsShown = 20, 10
	cmd := &cobra.Command{
		Use:        "describe NAME",
		SuggestFor: []string{"show"},
		Short:      "Show a request's status, spec, instances and latest events",
		Example:    "  spotcli describe workers",
	}
	out := a.addOutput(cmd)
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		r, err := getRequest(ctx, c, args[0])
		if err != nil {
			return err
		}
		if r = redact(r); out.is(formatJSON) {
			return out.json(r)
		}
		file, err := specFile(&spotdv1.SpotRequest{Spec: r.GetSpec()})
		if err != nil {
			return err
		}
		instances, err := client.Collect(c.Instances(ctx, r.GetName()))
		if err != nil {
			return err
		}
		events, err := client.Collect(c.Events(ctx, r.GetName(), eventsShown))
		if err != nil {
			return err
		}

		v := a.view()
		var specLines, instanceLines, eventLines []screen.Text
		for _, line := range slices.Collect(strings.Lines(string(file)))[1:] {
			specLines = append(specLines, screen.Plain(strings.TrimSuffix(strings.TrimPrefix(line, "  "), "\n")))
		}
		if len(instances) > 0 {
			instanceLines = v.Instances(instances[:min(len(instances), instancesShown)], view.Columns{})
		}
		if more := len(instances) - instancesShown; more > 0 {
			instanceLines = append(instanceLines, screen.Format("and %d more: spotcli instances %s", more, r.GetName()))
		}
		log := view.Log{View: v, Unnamed: true, Layout: time.Stamp}
		for _, e := range events {
			eventLines = append(eventLines, log.Line(e))
		}
		out.text(slices.Concat(v.Describe(r), v.Section("Spec", specLines), v.Section("Instances", instanceLines), v.Section("Latest events", eventLines))...)
		return nil
	})
}

func (a *app) instances() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "instances [NAME]",
		Short: "List instances, as EC2 reports them",
		Long: `List the instances that have not ended, of one request or of all, as EC2 reports
them, and which are protected or leaving. -o wide adds the public address, subnet,
image, fleet or Spot request, and volumes.

--all adds those that have ended, with when and why, for as long as the daemon
keeps events (7 days by default). Those of a deleted request are not listed.`,
		Example: `  spotcli instances workers -o wide
  spotcli instances training --all
  spotcli instances -l team=ci
  spotcli instances workers -o json | jq -r '.instances[].privateIp'`,
	}
	out, selector := a.addOutput(cmd, formatWide), addSelector(cmd)
	all := cmd.Flags().BoolP("all", "a", false, "also list the instances that have ended")
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		instances, err := client.Collect(c.InstancesMatching(ctx, &spotdv1.ListInstancesRequest{Name: optional(args), LabelSelector: *selector, WithEnded: *all}))
		if err != nil {
			return err
		}
		return out.print(&spotdv1.ListInstancesResponse{Instances: instances}, a.orNote(len(instances), "No instances.", func() []screen.Text {
			return a.view().Instances(instances, view.Columns{Request: len(args) == 0, Wide: out.is(formatWide)})
		}))
	})
}

func (a *app) why() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why NAME",
		Short: "Say why a request is not ready, and what to do",
		Long: `Say why a request is not ready: the cause in EC2's own words, its age, whether
waiting will help, and the fix. It also says what sets the target, which metric
has no sample, and which protected instances spotd waits for.`,
		Example: "  spotcli why workers",
	}
	out := a.addOutput(cmd)
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		r, err := getRequest(ctx, c, args[0])
		if err != nil {
			return err
		}
		return out.print(redact(r), func() []screen.Text { return a.view().Why(r) })
	})
}
