// Demo shows spotd at work in a sandbox, with no AWS account, and leaves nothing
// behind. `make demo` runs it.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

//go:embed workers.yaml
var workers string

const oldImage, newImage = "ami-00000000000000001", "ami-00000000000000002"

func main() {
	bin := flag.String("bin", "bin", "the `directory` that has spotd and spotcli")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := inSandbox(ctx, *bin, tour)
	failed := err != nil && ctx.Err() == nil
	stop()
	if failed {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func tour(ctx context.Context, s *sandbox) error {
	for i, step := range []struct {
		title string
		run   func(context.Context, *sandbox) error
	}{
		{"Declare two Spot instances.", declare},
		{"EC2 warns that it will reclaim one. spotd replaces it before it ends.", interrupt},
		{"Change the image. Each new instance is ready before an old one ends.", changeImage},
		{"Ask for four while EC2 has no Spot capacity. On-demand instances fill the gap.", runShort},
		{"Spot capacity returns, and spotd gives up the on-demand instances.", endShortage},
		{"See what these seconds have cost, and what Spot has saved.", showCost},
		{"Scale to zero.", scaleToZero},
	} {
		fmt.Printf("\n== %d. %s\n", i+1, step.title)
		if err := step.run(ctx, s); err != nil {
			return err
		}
	}
	fmt.Println("\nThat ran on a simulated EC2, and nothing is left of it. To try your own specs,")
	fmt.Println("run `bin/spotd --sandbox`, and `bin/spotcli apply -f examples` in another terminal.")
	return nil
}

func declare(ctx context.Context, s *sandbox) error {
	if err := s.writeSpec(workers); err != nil {
		return err
	}
	fmt.Printf("\n$ cat %s\n%s", specFile, workers)
	return change(ctx, s, "apply", "-f", specFile)
}

func interrupt(ctx context.Context, s *sandbox) error {
	instances, err := client.Collect(s.client.Instances(ctx, "workers"))
	if err != nil {
		return err
	}
	if len(instances) == 0 {
		return errors.New("there is no instance to interrupt")
	}
	victim := instances[0].GetId()
	if err := s.simulate(ctx, "/sim/interrupt", fmt.Sprintf(`{"instance_id": %q, "notice_seconds": 4}`, victim)); err != nil {
		return err
	}
	gone := false
	return s.streamUntil(func(e *spotdv1.Event) bool {
		gone = gone || e.GetType() == spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED && e.GetInstance().GetId() == victim
		return gone && isReady(e)
	})
}

func changeImage(ctx context.Context, s *sandbox) error {
	if err := s.writeSpec(strings.Replace(workers, oldImage, newImage, 1)); err != nil {
		return err
	}
	if err := s.cli(ctx, "plan", "-f", specFile); err != nil {
		return err
	}
	if err := change(ctx, s, "apply", "-f", specFile); err != nil {
		return err
	}
	return s.cli(ctx, "instances")
}

func runShort(ctx context.Context, s *sandbox) error {
	if err := s.simulate(ctx, "/sim/capacity", `{"available": false}`); err != nil {
		return err
	}
	if err := change(ctx, s, "scale", "workers", "4"); err != nil {
		return err
	}
	return s.cli(ctx, "why", "workers")
}

func endShortage(ctx context.Context, s *sandbox) error {
	if err := s.simulate(ctx, "/sim/capacity", `{"available": true}`); err != nil {
		return err
	}
	return s.streamUntil(func(e *spotdv1.Event) bool { return isReady(e) && e.GetStatus().GetOnDemandCapacity() == 0 })
}

func showCost(ctx context.Context, s *sandbox) error { return s.cli(ctx, "cost") }

func scaleToZero(ctx context.Context, s *sandbox) error {
	if err := change(ctx, s, "scale", "workers", "0"); err != nil {
		return err
	}
	return s.cli(ctx, "get")
}

// change runs a spotcli command, and streams events until it has taken effect.
func change(ctx context.Context, s *sandbox, args ...string) error {
	if err := s.cli(ctx, args...); err != nil {
		return err
	}
	request, err := s.client.GetSpotRequest(ctx, &spotdv1.GetSpotRequestRequest{Name: "workers"})
	if err != nil {
		return err
	}
	return s.streamUntil(func(e *spotdv1.Event) bool {
		return isReady(e) && e.GetStatus().GetObservedGeneration() == request.GetGeneration()
	})
}

func isReady(e *spotdv1.Event) bool { return e.GetStatus().GetPhase() == spotdv1.Status_Ready }
