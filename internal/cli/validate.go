package cli

import (
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
	"github.com/spotd-project/spotd/internal/manifest"
	"github.com/spotd-project/spotd/internal/spec"
)

func validateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "validate -f FILE|DIR|-",
		SuggestFor: []string{"lint", "check"},
		Short:      "Check spec files, with no daemon and no AWS",
		Long: `Check spec files, with no daemon and no AWS. Each fault is printed as
FILE:LINE:COLUMN: MESSAGE, and the exit code is 1 if there is one. What would
refuse only a new request is a warning. Files may also be given as arguments.

Only plan can check against AWS, the stored requests and the daemon's settings.`,
		Example: `  spotcli validate -f specs/
  spotcli validate web.yaml ci.yaml
  spotcli validate -f - -o json <web.yaml`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: cobra.FixedCompletions(specExtensions, cobra.ShellCompDirectiveFilterFileExt),
	}
	var flagged []string
	addPaths(cmd, &flagged)
	out := a.addOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths := slices.Concat(flagged, args)
		if err := checkPaths(cmd, paths); err != nil {
			return err
		}
		// A hook's arguments are the files that have changed, and the others may hold all the requests.
		mayBeEmpty := len(flagged) == 0
		v, err := interruptible(cmd.Context(), func() (validation, error) { return validate(paths, a.in, mayBeEmpty), nil })
		if err != nil {
			return err
		}
		if out.is(formatJSON) {
			err = v.printJSON(a.out)
		} else {
			v.printText(a)
		}
		if err == nil && !v.Valid {
			return exitFailed
		}
		return err
	}
	return cmd
}

// A validation is what validate has found.
type validation struct {
	Valid    bool            `json:"valid"`
	Requests int             `json:"requests"`
	Faults   manifest.Faults `json:"faults"`
	Warnings manifest.Faults `json:"warnings"`
}

func validate(paths []string, stdin io.Reader, mayBeEmpty bool) validation {
	set, unread := manifest.ReadPartly(paths, stdin)
	// JSON is to have empty lists, and no null.
	v := validation{Requests: len(set.Requests), Faults: append(manifest.Faults{}, unread...), Warnings: manifest.Faults{}}
	if len(unread) == 0 && len(set.Requests) == 0 && !mayBeEmpty {
		v.Faults = append(v.Faults, set.NoRequests())
	}
	now := time.Now()
	for i, request := range set.Requests {
		faults, tolerable := spec.ValidateOffline(request, now)
		v.Faults, v.Warnings = append(v.Faults, set.Place(i, faults)...), append(v.Warnings, set.Place(i, tolerable)...)
	}
	v.Faults.Sort()
	v.Warnings.Sort()
	v.Valid = len(v.Faults) == 0
	return v
}

func (v validation) printJSON(s *screen.Screen) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err == nil {
		s.PrintData(append(data, '\n'))
	}
	return err
}

func (v validation) printText(a *app) {
	for _, fault := range v.Faults {
		a.log.Print(screen.Plain(fault.String()))
	}
	for _, w := range v.Warnings {
		a.log.Printf("%s: warning: %s: %s: %s (apply accepts this only if the stored or adopted request has it already)", w.Position, w.Request, w.Path, w.Message)
	}
	if !v.Valid {
		a.complain(view.Count(len(v.Faults), "fault"))
		return
	}
	a.out.Printf("No faults in %s. Only plan can check against AWS and what the daemon has stored.", view.Count(v.Requests, "request"))
}
