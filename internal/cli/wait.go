package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
)

func (a *app) wait() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait NAME...",
		Short: "Wait until requests are ready, finished or gone",
		Long: `Wait until ready capacity meets the target, every setting is applied, and no
retired instance runs. It ends early, with exit code 3 and the cause, if waiting
cannot help. It waits for a protected instance that is to end, up to --timeout.
It also succeeds once a request has stopped as was asked, or a job has finished.

With --finished, wait for the end of a job or a one-time request, with no time
limit unless --timeout sets one. Exit code 0 means that every unit of the job
completed, however often it was interrupted, or that the one-time request lost no
instance to EC2. spotd cannot see whether the work on an instance succeeded.`,
		Example: `  spotcli wait workers --timeout 10m
  spotcli wait training --finished && ./collect-results.sh
  spotcli wait workers --deleted`,
	}
	w := a.addTimeout(cmd, a.addOutput(cmd))
	deleted := cmd.Flags().Bool("deleted", false, "wait until they are gone")
	finished := cmd.Flags().Bool("finished", false, "wait until they have done their work; --timeout then defaults to 0")
	return a.command(cmd, func(ctx context.Context, c *client.Client, names []string) error {
		goal := client.Ready
		switch {
		case *deleted && *finished:
			return usageError(cmd, errors.New("give --finished or --deleted, not both"))
		case *deleted:
			goal = client.Gone
		case *finished:
			// A job may take days, and a script would take a timeout for its failure.
			if goal = client.Finished; !cmd.Flags().Changed("timeout") {
				w.timeout = 0
			}
		}
		list := &spotdv1.ListSpotRequestsResponse{}
		for _, name := range names {
			switch r, err := getRequest(ctx, c, name); {
			case *deleted && client.Reason(err) == spotdv1.ErrorReason_ERROR_REASON_NOT_FOUND:
				w.out.text(screen.Format("%s is gone", name))
			case err != nil:
				return err
			case *finished && !client.CanFinish(r):
				return fmt.Errorf("%s is persistent, and never finishes; --finished is for lifetime job or one-time, so leave it out to wait until %[1]s is ready", name)
			default:
				list.SpotRequests = append(list.SpotRequests, redact(r))
			}
		}
		var result proto.Message = list
		if len(names) == 1 && len(list.SpotRequests) == 1 {
			result = list.SpotRequests[0]
		}
		return w.finish(ctx, c, goal, result, list.SpotRequests...)
	})
}

// waiting is the end of a command that can wait.
type waiting struct {
	app     *app
	out     output
	wanted  func() bool
	timeout time.Duration
	// gone says what has become of a request that is no more.
	gone string
	// keepsNone is set if the deletions leave no instance running, which spares a read of the log for each.
	keepsNone bool
}

func (a *app) addTimeout(cmd *cobra.Command, out output) *waiting {
	w := &waiting{app: a, out: out, gone: "gone", wanted: func() bool { return true }}
	cmd.Flags().DurationVar(&w.timeout, "timeout", 30*time.Minute, "how long to wait; 0 for no limit")
	return w
}

func (a *app) addWait(cmd *cobra.Command, out output) *waiting {
	w := a.addTimeout(cmd, out)
	flags := cmd.Flags()
	wait := flags.Bool("wait", false, "wait until it has taken effect; Ctrl-C ends the waiting, not the change")
	// Whoever gives a timeout would take a prompt exit code 0 for success.
	w.wanted = func() bool { return *wait || flags.Changed("timeout") && !flags.Changed("wait") }
	return w
}

// within is [context.WithTimeout], but for taking 0 to mean no limit.
func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}

// finish waits for the requests if that is wanted, brings their statuses up to
// date, and prints the result that holds them if the output is JSON.
func (w *waiting) finish(ctx context.Context, c *client.Client, goal func(*spotdv1.SpotRequest) client.Goal, result proto.Message, requests ...*spotdv1.SpotRequest) error {
	if !w.wanted() {
		return w.out.json(result)
	}
	goals := make([]client.Goal, len(requests))
	for i, r := range requests {
		goals[i] = goal(r)
	}
	limited, cancel := within(ctx, w.timeout)
	defer cancel()
	progress := startProgress(w.app.log)
	outcomes, waitErr := c.Wait(limited, goals, progress.update)
	progress.stop()

	for i, o := range outcomes {
		if o.Request != nil {
			requests[i].Status = o.Request.GetStatus()
		}
		w.tell(o, waitErr, progress.outage)
		if o.Deletion && o.Done && o.Err == nil && !w.keepsNone {
			if err := w.reportKept(ctx, c, o.Goal); err != nil {
				return err
			}
		}
	}
	if err := w.out.json(result); err != nil || waitErr == nil {
		return err
	}
	return exitWaitFailed
}

// tell says how one goal ended, in a wait that returned err.
func (w *waiting) tell(o client.Outcome, err, outage error) {
	if o.Superseded() {
		w.app.log.Printf("%s was changed again meanwhile: generation %d supersedes your %d, and the wait followed it", o.Name, o.Request.GetGeneration(), o.Generation)
	}
	switch {
	case o.Err != nil:
		w.app.complain(screen.Plain(o.Err.Error()))
	case o.Done && o.Deletion:
		w.out.text(screen.Format("%s is %s", o.Name, w.gone))
	case o.Done:
		w.out.text(screen.Format("%s is %s: %s", o.Name, w.app.view().Phase(o.Request), view.Standing(o.Request)))
	default:
		var state screen.Text
		if outage != nil {
			state = screen.Plain(outage.Error())
		} else if o.Request != nil {
			state = view.View{}.Progress(o.Request)
		}
		w.app.complain(screen.Join(": ", w.whyStopped(o.Name, err), state))
	}
}

func (w *waiting) whyStopped(name string, err error) screen.Text {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return screen.Format("timed out after %s waiting for %s, which spotd still works on", w.timeout, name)
	case errors.Is(err, context.Canceled):
		return screen.Format("stopped waiting for %s, which spotd still works on", name)
	}
	refusal, _ := errors.AsType[*client.Error](err)
	return screen.Format("cannot wait for %s (%s)", name, refusal)
}
