package cli

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/hook"
)

func (a *app) hook() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hook NAME --on ready|drain -- COMMAND...",
		Short: "Run a command for each instance that is new, or on its way out",
		Long: `Run a command here, once for each instance that awaits a hook, until Ctrl-C.
Exit code 0 confirms the instance. After any other, the command is tried again
for as long as the instance still awaits. Instances that are already waiting count.
All run at once. A command that still runs when its instance ends or stops
awaiting, or at the drain's deadline, is ended with its children.

With --on ready, that is each new instance of a request with rollout.ready: signal.
With --on drain, it is each instance on its way out; spotd waits up to
drain.timeout for it.

The command gets SPOTD_INSTANCE_ID, SPOTD_PRIVATE_IP, SPOTD_PUBLIC_IP,
SPOTD_IPV6_ADDRESSES, SPOTD_INSTANCE_TYPE, SPOTD_IMAGE, SPOTD_REGION, SPOTD_ZONE,
SPOTD_SUBNET, SPOTD_ON_DEMAND, SPOTD_REVISION, SPOTD_REQUEST, SPOTD_HOOK,
SPOTD_DRAIN_CAUSE and SPOTD_DRAIN_DEADLINE in its environment.`,
		Example: `  spotcli hook web --on ready -- sh -c 'curl -fsS "http://$SPOTD_PRIVATE_IP/healthz"'
  spotcli hook ci --on drain -- ./deregister-runner.sh`,
	}
	on := addChoice(cmd, "on", "", "which hook to serve", "ready", "drain")
	concurrency := cmd.Flags().Uint16("concurrency", 0, "the most commands to run at once; with a limit, an instance may miss its deadline (default: no limit)")
	timeout := cmd.Flags().Duration("timeout", 0, "end a run that takes longer than this, and count it as failed")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case cmd.ArgsLenAtDash() != 1 || len(args) < 2 || args[0] == "":
			return fmt.Errorf("give a request's name, then -- and the command; usage: spotcli %s", cmd.Use)
		case on.value == "":
			return usageError(cmd, errors.New("say which hook with --on ready or --on drain"))
		}
		_, err := exec.LookPath(args[1])
		return err
	}
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		which := spotdv1.Hook_HOOK_READY
		if on.value == "drain" {
			which = spotdv1.Hook_HOOK_DRAIN
		}
		runner, ctx := hook.Start(ctx, c, hook.Config{
			Request: args[0], Hook: which, Command: args[1:], Concurrency: int64(*concurrency), Timeout: *timeout, Out: a.out, Log: a.log,
		})
		away := false
		for update, err := range c.Follow(ctx, &spotdv1.WatchRequest{Names: args[:1], WithInstances: true}) {
			if err != nil {
				return unlessStopped(runner.Stop(err))
			}
			a.noteConnection(update, &away)
			if update.Snapshot != nil {
				a.noteAbsence(args[:1], update.Snapshot)
				a.log.Printf("Serving the %s hook of %s.", on.value, args[0])
			}
			runner.Observe(update)
		}
		return nil
	})
}
