// Package daemon is the spotd program: it puts the store, AWS, the engine and
// the API together, and runs them until it is told to stop.
//
// Whatever keeps it from starting is one line on standard error and exit code 1.
// It says that it is ready only once it serves. Stopping leaves EC2 as it is.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/version"
)

// Main runs spotd with the process's arguments and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := Command().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "spotd:", strings.Join(strings.Fields(err.Error()), " "))
		return 1
	}
	return 0
}

// Command returns spotd's command line.
func Command() *cobra.Command {
	cfg := config.New()
	cmd := &cobra.Command{
		Use:   "spotd",
		Short: "Keep EC2 Spot capacity the way it was declared",
		Long: `spotd keeps EC2 Spot capacity the way it was declared with spotcli or over gRPC.

It takes credentials, the region and AWS_ENDPOINT_URL from where the AWS CLI does.
Stopping it leaves EC2 as it is.

A flag such as --state-dir can also be SPOTD_STATE_DIR in the environment, or
state_dir in /etc/spotd/config.yaml. Flags come first, and the file last.`,
		Example: `  # Try it with no AWS account
  spotd --sandbox

  # Run it for real, with metrics
  AWS_PROFILE=prod spotd --region eu-west-1 --metrics-listen 127.0.0.1:9464`,
		Version:           version.String(),
		Args:              cobra.NoArgs,
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cfg.Load(); err != nil {
				return err
			}
			setMemoryLimit(cfg.Ceilings.Total)
			return run(cmd.Context(), cfg)
		},
	}
	cmd.SetVersionTemplate("spotd {{.Version}}\n")
	cmd.Flags().AddFlagSet(cfg.Flags())
	cmd.Flags().SortFlags = false
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	cmd.AddCommand(restoreCommand(cfg), doctorCommand(cfg))
	return cmd
}
