// Command controlctl is the operator's: it changes the state, shows it and reads the audit log.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
)

const program cli.Program = "controlctl"

// app is what all commands share.
type app struct {
	root layout.Root
	code int // the exit code of the command that ran
}

func main() {
	cli.JoinRootsGroup()
	a := &app{root: controlplane.DefaultRoot}
	verbs := []string{"status", "grant", "revoke", "stop", "resume", "refresh", "activity", "audit", "doctor", "help", "completion"}
	if args, found := cli.CutCommand("stop", os.Args[1:], verbs); found {
		a.stop(args)
	} else if args, found := cli.CutCommand("revoke", os.Args[1:], verbs); found {
		a.revoke(args)
	} else {
		a.code = a.execute()
	}
	os.Exit(a.code)
}

func (a *app) store() store.Store { return store.Store{Root: a.root, Actor: audit.Who()} }

func (a *app) ctl(arguments string) string { return advice.Ctl(a.root, arguments) }

func (a *app) helpFor(verb string) {
	command, _, _ := a.commands().Find([]string{verb})
	_ = command.Help()
}

var errNoCommand = errors.New("name a command")

// execute never lets a closing that did not run pass for one that did.
func (a *app) execute() int {
	command, err := a.commands().ExecuteC()
	helped, _ := command.Flags().GetBool("help")
	switch {
	case errors.Is(err, cli.ErrVersion):
		a.code = program.Print(program.Version())
	case err != nil:
		a.code = program.Misuse(err)
	}
	if err == nil && !helped || errors.Is(err, errAfterReason) { // a word of a reason is no command
		return a.code
	}
	// The error may quote a word such as emergency-stop, or suggest the verb for a typo.
	meant := func(verb string) bool {
		return err != nil && (slices.Contains(os.Args, verb) || !command.HasParent() && !errors.Is(err, errNoCommand) && strings.Contains(err.Error(), verb))
	}
	if command.Name() == "revoke" || meant("revoke") {
		shout("NOT REVOKED", errors.New("nothing has changed"))
		return cli.WrongUsage
	}
	if meant("stop") {
		shout("NOT STOPPED", errors.New("to stop: "+a.ctl("stop")))
		return cli.WrongUsage
	}
	return a.code
}

func (a *app) commands() *cobra.Command {
	cobra.EnableCommandSorting = false
	top := group(&cobra.Command{
		Use:   string(program),
		Short: "Grant, revoke and stop what an autonomous agent may do",
		Long: `Grant, revoke and stop what an autonomous agent may do.

Gates: global and mutations, and save, delete and trading, which need both.
Grants end at reboot. The emergency stop beats everything and survives one.

Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 closed, but not fully
recorded or an agent's process is left.`,
		Example: `  sudo controlctl status
  sudo controlctl grant global mutations save --for 2h --why "nightly report"
  sudo controlctl stop it is deleting the wrong files`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}, a.statusCommand(), a.grantCommand(), revokeCommand(), stopCommand(), a.resumeCommand(),
		a.refreshCommand(), a.activityCommand(), a.auditCommand(), a.doctorCommand())
	top.PersistentFlags().Var(&a.root, "root", "the install")
	_ = top.MarkPersistentFlagDirname("root")
	top.PersistentFlags().BoolFunc("version", "print the version", func(string) error { return cli.ErrVersion })
	return top
}

// group makes a missing or mistyped subcommand wrong usage. Left alone, cobra would exit 0.
func group(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.SuggestionsMinimumDistance = 2
	parent.Args = cobra.ArbitraryArgs
	parent.RunE = func(_ *cobra.Command, words []string) error {
		if len(words) == 0 {
			return fmt.Errorf("%w\n\n%s", errNoCommand, parent.UsageString())
		}
		return unknownCommand(parent, words[0])
	}
	// The flags of a mistyped command are unknown too, but they are not the mistake.
	parent.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		if command == parent && parent.Flags().NArg() > 0 && !errors.Is(err, cli.ErrVersion) {
			return unknownCommand(parent, parent.Flags().Arg(0))
		}
		return err
	})
	return parent
}

func unknownCommand(parent *cobra.Command, typed string) error {
	return errors.New(`unknown command "` + typed + `"` + didYouMean(parent, typed))
}
