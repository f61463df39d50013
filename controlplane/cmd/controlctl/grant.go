package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

func (a *app) grantCommand() *cobra.Command {
	var request store.Request
	command := a.requireReason(&request.Why, func() string { return grantArguments(request) }, &cobra.Command{
		Use:   "grant GATE... --why TEXT",
		Short: "Open gates until reboot or for a time",
		Long: `Open gates until reboot or for a time. A gate that another needs must be open
or named too. No gate opens, or stays open longer, that you do not name.`,
		Example: `  sudo controlctl grant global --why "read-only research"
  sudo controlctl grant global mutations save --for 1h30m --why "nightly report"
  sudo controlctl grant global mutations trading --until 16:00 --why "market open"`,
		ValidArgsFunction: completeGates,
		Args: func(_ *cobra.Command, words []string) (err error) {
			request.Gates, err = a.parseGates(words)
			return err
		},
		Run: func(*cobra.Command, []string) {
			signal.Ignore(syscall.SIGPIPE)
			outcome, err := a.store().Grant(request)
			if err != nil {
				a.fail("NOT GRANTED", a.withBetterGrant(err, request, outcome.Before))
				return
			}
			say(screen.Closed(outcome.Change) + screen.Granted(outcome.Change, screen.StyleFor(os.Stdout)))
			if screen.Shortened(outcome.Change) != 0 {
				agents, _ := runs.List(a.root) // status tells of a failure
				say(screen.EndingSooner(outcome.Change, agents))
			}
			a.code = report(outcome)
		},
	})
	flags := command.Flags()
	flags.Func("for", "close again after this `TIME`: 90s, 15m, 1h30m, 2d", once(func(typed string) (err error) {
		request.For, err = clock.ParseSpan(typed)
		return err
	}))
	flags.Func("until", "close again at this local `TIME`: 16:00, 2027-01-31T16:00", once(func(typed string) (err error) {
		request.For, err = clock.ParseUntil(typed, time.Now())
		return err
	}))
	flags.BoolVar(&request.UntilReboot, "until-reboot", false, "lift a running time limit")
	command.MarkFlagsMutuallyExclusive("for", "until", "until-reboot")
	_ = command.RegisterFlagCompletionFunc("for", cobra.FixedCompletions([]string{"15m", "1h", "8h", "1d"}, cobra.ShellCompDirectiveNoFileComp))
	return command
}

// withBetterGrant adds the commands that would not have been refused.
func (a *app) withBetterGrant(err error, request store.Request, state *controlplane.State) error {
	switch {
	case errors.Is(err, store.ErrNeeds):
		request.Gates |= request.Gates.Needs() &^ state.Open()
		return fmt.Errorf("%w\nName them all: %s", err, a.ctl(grantArguments(request)))
	case errors.Is(err, store.ErrLiftsLimit):
		timed, endless := request, request
		timed.For, endless.UntilReboot = time.Hour, true
		return fmt.Errorf("%w\nSet a new one: %s\nOr lift it:    %s", err, a.ctl(grantArguments(timed)), a.ctl(grantArguments(endless)))
	}
	return err
}

func grantArguments(r store.Request) string {
	arguments := "grant " + r.Gates.String() + " --why " + text.ShellWord(text.Line(cmp.Or(strings.TrimSpace(r.Why), "REASON")))
	if r.For != 0 {
		arguments += " --for " + clock.Span(r.For.Milliseconds())
	} else if r.UntilReboot {
		arguments += " --until-reboot"
	}
	return arguments
}

func (a *app) resumeCommand() *cobra.Command {
	var why string
	return a.requireReason(&why, func() string { return "resume --why REASON" }, &cobra.Command{
		Use:     "resume --why TEXT",
		Short:   "Lift the emergency stop; this opens no gate",
		Example: `  sudo controlctl resume --why "cause found and fixed"`,
		Args:    cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			signal.Ignore(syscall.SIGPIPE)
			switch outcome, err := a.store().Resume(why); {
			case errors.Is(err, store.ErrNotStopped):
				say("The emergency stop is already off. Nothing changed.\n")
			case err != nil:
				a.fail("NOT RESUMED", err)
			default:
				say(screen.Closed(outcome.Change))
				a.code = report(outcome)
				say("The emergency stop is off. No gate is open yet: " + a.ctl("grant global --why REASON") + "\n")
			}
		},
	})
}
