package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/daemon/metrics"
	"github.com/spotd-project/spotd/internal/doctor"
	"github.com/spotd-project/spotd/internal/sampler"
	"github.com/spotd-project/spotd/internal/service"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/state"
)

func doctorCommand(cfg *config.Config) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the AWS account with no daemon running, and print JSON",
		Long: `Doctor is what "spotcli doctor" runs when no daemon answers. It makes the same
checks with spotd's settings and this shell's credentials, and prints the findings
as JSON. It opens no state, changes nothing, and exits with 1 if it finds a problem.`,
		Example: "  spotd doctor --region eu-west-1",
		Args:    cobra.NoArgs,
	}
	fromStdin := cmd.Flags().Bool("stdin", false, "read a DiagnoseRequest as JSON from standard input")
	for _, name := range []string{"config", "region", "events-queue", "prometheus-url", "prometheus-token-file", "sandbox"} {
		cmd.Flags().AddFlag(cfg.Flags().Lookup(name))
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		in := &spotdv1.DiagnoseRequest{}
		if *fromStdin {
			text, err := io.ReadAll(cmd.InOrStdin())
			// The decoder's error can quote user data.
			if err != nil || protojson.Unmarshal(text, in) != nil {
				return errors.New("standard input is not a DiagnoseRequest in JSON; check that spotd and spotcli have the same version")
			}
		}
		report, err := diagnose(cmd.Context(), cfg, in)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), protojson.Format(report))
		if slices.ContainsFunc(report.Findings, func(f *spotdv1.Finding) bool { return f.Verdict == spotdv1.Verdict_VERDICT_PROBLEM }) {
			return errors.New("doctor has found a problem")
		}
		return nil
	}
	return cmd
}

// diagnose asks a daemon that has an empty state and is never started.
func diagnose(ctx context.Context, cfg *config.Config, in *spotdv1.DiagnoseRequest) (_ *spotdv1.DiagnoseResponse, err error) {
	var prometheus *sampler.Prometheus
	if err = cfg.Load(); err == nil {
		prometheus, err = sampler.NewPrometheus(cfg.Prometheus)
	}
	if err != nil {
		return doctor.Stopped(&spotdv1.Finding{
			Check: spotdv1.Check_CHECK_SETTINGS, Verdict: spotdv1.Verdict_VERDICT_PROBLEM, Message: err.Error(), Fix: []string{"correct it; `spotd --help` lists the settings"},
		}), nil
	}
	d := &daemon{cfg: cfg, log: slog.New(slog.DiscardHandler), metrics: metrics.New(), eventsQueue: cfg.EventsQueue}
	if _, err := d.connect(ctx); err != nil {
		return doctor.NotConnected(err), nil
	}
	if d.store, err = throwAwayStore(state.Options{}); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.store.Close()) }()
	d.assemble("", prometheus)
	owner := access.NewCaller("spotd doctor", access.Grant{Role: access.Admin})
	if ctx, err = service.Admit(ctx, owner, spotdv1.SpotRequestService_Diagnose_FullMethodName); err != nil {
		return nil, err
	}
	report, err := d.service.Diagnose(ctx, in)
	if err == nil && mayHaveState(cfg) {
		report.Findings = slices.Insert(report.Findings, 0, &spotdv1.Finding{
			Check: spotdv1.Check_CHECK_SETTINGS, Verdict: spotdv1.Verdict_VERDICT_UNKNOWN,
			Message: "the state was not opened, so its requests are not counted, and it may belong to another account",
			Fix:     []string{"start spotd, which refuses another account's state, and run doctor again"},
		})
	}
	return report, err
}

func mayHaveState(cfg *config.Config) bool {
	_, err := os.Stat(config.StateFile(cfg.StateDir))
	return cfg.Etcd.Given() || cfg.StateDir != "" && !errors.Is(err, fs.ErrNotExist)
}
