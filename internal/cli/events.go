package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/top"
	"github.com/spotd-project/spotd/internal/cli/view"
	"github.com/spotd-project/spotd/internal/lists"
)

// An eventPrinter prints each event as one line. Many at once cost less than one by one.
type eventPrinter func([]*spotdv1.Event) error

func (a *app) eventPrinter(out output) eventPrinter {
	log := &view.Log{View: a.view()}
	return func(events []*spotdv1.Event) error { return out.events(events, log.Line) }
}

func (a *app) events() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "events [NAME]",
		SuggestFor: []string{"log", "logs"},
		Short:      "List what has happened, oldest first",
		Long: `List the kept events of one request, even a deleted one, or of all, oldest first.
-l goes by the labels that the request had at each event, and --tail counts the
events that the other choices leave.`,
		Example: `  spotcli events workers --tail 20 --follow
  spotcli events -l team=ci --since 2h
  spotcli events --since 2050-01-31T09:00:00Z -o json | jq -r .message`,
	}
	out, selector := a.addOutput(cmd), addSelector(cmd)
	tail := cmd.Flags().Uint16("tail", 0, "only the last `N` events")
	since := addMoment(cmd, "since", "only events from this `TIME` on: a duration ago, such as 2h or 7d, or a date or time, local unless it has an offset")
	follow := cmd.Flags().BoolP("follow", "f", false, "then print new events as they happen, until Ctrl-C")
	return a.command(cmd, func(ctx context.Context, c *client.Client, names []string) error {
		request := &spotdv1.ListEventsRequest{Name: optional(names), LabelSelector: *selector, Since: since.value}
		if *tail > 0 {
			request.Tail = new(int32(*tail))
		}
		printEvents := a.eventPrinter(out)
		if *follow {
			return unlessStopped(a.followEvents(ctx, c, names, request, printEvents))
		}
		_, err := a.listEvents(ctx, c, request, printEvents)
		return err
	})
}

// listEvents returns the last event that it printed, if any.
func (a *app) listEvents(ctx context.Context, c *client.Client, request *spotdv1.ListEventsRequest, printEvents eventPrinter) (last *spotdv1.Event, err error) {
	const atOnce = 1000
	var events []*spotdv1.Event
	for e, err := range c.EventsMatching(ctx, request) {
		if err != nil {
			return nil, cmp.Or(printEvents(events), err)
		}
		if last, events = e, append(events, e); len(events) == atOnce {
			if err := printEvents(events); err != nil {
				return nil, err
			}
			events = events[:0]
		}
	}
	if last == nil {
		none := screen.Text("No events are kept")
		if request.GetLabelSelector() != "" || request.GetSince() != nil {
			none = "No such events are kept"
		}
		a.log.Print(screen.Join(" for ", none, screen.Plain(request.GetName())) + ".")
	}
	return last, printEvents(events)
}

// followEvents lists once its watch has begun, so that no event falls between the two.
func (a *app) followEvents(ctx context.Context, c *client.Client, names []string, request *spotdv1.ListEventsRequest, printEvents eventPrinter) error {
	var lastListed *spotdv1.Event
	away := false
	for update, err := range c.Watch(ctx, &spotdv1.WatchRequest{Names: names, LabelSelector: request.GetLabelSelector()}) {
		if err == nil && update.Snapshot != nil {
			lastListed, err = a.listEvents(ctx, c, request, printEvents)
		}
		if client.Reason(err) == spotdv1.ErrorReason_ERROR_REASON_CURSOR_EXPIRED {
			return errors.New("the next events are no longer kept, or the state was restored; run the command again")
		} else if err != nil {
			return err
		}
		a.noteConnection(update, &away)
		unlisted := lists.Filter(update.Events, func(e *spotdv1.Event) bool {
			return e.GetSequence() > lastListed.GetSequence() && !e.GetTime().AsTime().Before(request.GetSince().AsTime())
		})
		if err := printEvents(unlisted); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) watch() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [NAME]",
		Short: "Stream events as they happen",
		Long: `Print each request as it is now, and then every event once and in order, through
restarts of the daemon, until Ctrl-C.

With -o json, each line is an Event. Those that give the present state come first
and have an empty cursor. Pass any other's cursor to --cursor to resume after it.`,
		Example: `  spotcli watch workers
  spotcli watch -o json --cursor "$(tail -1 events.jsonl | jq -r .cursor)"`,
	}
	out, selector := a.addOutput(cmd), addSelector(cmd)
	cursor := cmd.Flags().String("cursor", "", "resume just after the event that carried this `CURSOR`")
	timeout := cmd.Flags().Duration("timeout", 0, "stop after this long")
	return a.command(cmd, func(ctx context.Context, c *client.Client, names []string) error {
		ctx, cancel := within(ctx, *timeout)
		defer cancel()
		printEvents, away := a.eventPrinter(out), false
		for update, err := range c.Watch(ctx, &spotdv1.WatchRequest{Names: names, LabelSelector: *selector, Cursor: *cursor}) {
			if err != nil {
				return unlessStopped(err)
			}
			if err := printEvents(append(snapshotEvents(update.Snapshot), update.Events...)); err != nil {
				return err
			}
			a.noteConnection(update, &away)
			if update.Snapshot != nil {
				a.noteAbsence(names, update.Snapshot)
				a.log.Print(a.log.Paint(screen.Faint, screen.Format("Watching from cursor %s", update.Cursor)))
			}
		}
		return nil
	})
}

// unlessStopped takes Ctrl-C or --timeout for the normal end of a stream.
func unlessStopped(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func (a *app) noteConnection(update client.Update, away *bool) {
	if update.Outage != nil {
		a.log.Print(reconnecting(update.Outage))
	} else if *away {
		a.log.Print("reconnected")
	}
	*away = update.Outage != nil
}

// noteAbsence keeps a mistyped name from passing for a quiet request.
func (a *app) noteAbsence(names []string, snapshot *client.Snapshot) {
	if len(names) == 1 && len(snapshot.Requests) == 0 {
		a.log.Printf("There is no request named %s yet.", names[0])
	}
}

// snapshotEvents gives the present state the form of events, with no type,
// cursor or sequence.
func snapshotEvents(snapshot *client.Snapshot) []*spotdv1.Event {
	if snapshot == nil {
		return nil
	}
	var events []*spotdv1.Event
	for _, r := range snapshot.Requests {
		events = append(events, &spotdv1.Event{
			Time: timestamppb.Now(), Name: r.GetName(), Uid: r.GetUid(), Labels: r.GetLabels(), Generation: r.GetGeneration(),
			Message: string(view.View{}.Progress(r)), Subject: &spotdv1.Event_Request{Request: r},
		})
	}
	return events
}

func (a *app) top() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show all requests live, with their instances and events",
		Long: `Show a live row for each request, with the selected one's instances and latest
events. Arrow keys or j and k move, / filters by name, s puts trouble first, tab
gives the instances or the events the whole pane, and q quits.`,
		Example: "  spotcli top\n  spotcli top -l team=ci",
	}
	selector := addSelector(cmd)
	return a.command(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if !a.out.IsTerminal() {
			return errors.New("top needs a terminal; in a script, use get or watch")
		}
		return unlessStopped(top.Run(ctx, c, *selector, a.in, a.out))
	})
}
