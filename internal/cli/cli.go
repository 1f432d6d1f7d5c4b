// Package cli is spotcli's commands. It reads flags and files, calls the daemon
// through package client, and prints; every decision is the daemon's.
// Only validate judges by itself, with the daemon's own checks from package spec.
//
// Results go to standard output, and progress and errors to standard error, all
// through package screen. A command returns an error and never exits.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
	"github.com/spotd-project/spotd/internal/version"
)

// Main runs spotcli as a process, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C kills.
	return Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{in: stdin, out: screen.New(stdout), log: screen.New(stderr)}
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Example = "  source <(spotcli completion bash)"
		}
	}
	err := root.ExecuteContext(ctx)
	if a.out.Err() != nil {
		err = a.out.Err()
	}
	return int(a.report(err))
}

// Commands returns the tree of commands, to make documentation from.
func Commands() *cobra.Command { return new(app).root() }

// app is what commands share.
type app struct {
	in       io.Reader
	out, log *screen.Screen
	daemon   daemonFlags
}

func (a *app) view() view.View { return view.View{Palette: a.out.Palette, Now: time.Now()} }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "spotcli",
		Short: "Declare, change and watch EC2 Spot capacity through spotd",
		Long: `Declare, change and watch EC2 Spot capacity through spotd.

Exit codes: 0 done, 1 refused or failed, 2 the plan has changes (with
--detailed-exitcode), 3 a wait ended without success.`,
		Example: `  spotcli plan -f workers.yaml
  spotcli apply -f workers.yaml --wait
  spotcli why workers`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	root.SetVersionTemplate("spotcli {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	a.daemon.register(root)
	asGroup(root)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Change:", validateCommand(a), a.plan(), a.apply(), a.scale(), a.stop(), a.start(), a.rollout(), a.pause(), a.resume(), a.delete(), a.release())
	group("Single instances:", a.protect(), a.unprotect(), a.retire(), a.confirm())
	group("Move in:", a.importFrom(), a.adopt())
	group("Look:", a.get(), a.describe(), a.instances(), a.why(), a.events(), costCommand(a), a.prices(), a.strays(), a.doctor())
	group("Follow:", a.wait(), a.watch(), a.top(), a.hook())
	root.AddCommand(a.backup(), a.version())
	return root
}
