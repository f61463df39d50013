package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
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
	gatesBeforeWhy := -1
	command := &cobra.Command{
		Use:   "grant GATE... --why TEXT",
		Short: "Open gates until reboot or for a time",
		Long: `Open gates until reboot or for a time. A gate that another needs must be open
or named too. No gate opens, or stays open longer, that you do not name.`,
		Example: `  sudo controlctl grant global --why "read-only research"
  sudo controlctl grant global mutations save --for 1h30m --why "nightly report"
  sudo controlctl grant global mutations trading --until 16:00 --why "market open"`,
		ValidArgsFunction: completeGates,
		RunE: func(_ *cobra.Command, words []string) (err error) {
			if 0 <= gatesBeforeWhy && gatesBeforeWhy < len(words) {
				return fmt.Errorf("%q follows the reason; name the gates first, and quote a reason of several words", words[gatesBeforeWhy])
			}
			if request.Gates, err = a.parseGates(words); err != nil {
				return err
			}
			if err := a.needReason(request.Why, grantArguments(request)); err != nil {
				return err
			}
			signal.Ignore(syscall.SIGPIPE)
			outcome, err := a.store().Grant(request)
			if err != nil {
				a.fail("NOT GRANTED", a.withBetterGrant(err, request, outcome.Before))
				return nil
			}
			say(screen.Closed(outcome.Change) + screen.Granted(outcome.Change, screen.StyleFor(os.Stdout)))
			if screen.Shortened(outcome.Change) != 0 {
				agents, _ := runs.List(a.root) // status tells of a failure
				say(screen.EndingSooner(outcome.Change, agents))
			}
			a.code = report(outcome)
			return nil
		},
	}
	flags := command.Flags()
	flags.Func("why", "the `TEXT` for the audit log (required)", once(func(typed string) error {
		request.Why, gatesBeforeWhy = typed, flags.NArg()
		return nil
	}))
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
	command := &cobra.Command{
		Use:     "resume --why TEXT",
		Short:   "Lift the emergency stop; this opens no gate",
		Example: `  sudo controlctl resume --why "cause found and fixed"`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := a.needReason(why, "resume --why REASON"); err != nil {
				return err
			}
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
			return nil
		},
	}
	command.Flags().StringVar(&why, "why", "", "the reason, for the audit log (required)")
	return command
}

// needReason touches nothing in the install on the way to an opening, whose first step must be its ticket.
func (a *app) needReason(why, arguments string) error {
	if strings.HasPrefix(why, "--") { // as after an empty variable, and that flag may be the time limit
		return errors.New("--why has no text, and would take " + strconv.Quote(why) + " for it")
	}
	if strings.TrimSpace(why) == "" {
		return errors.New("the audit log needs a reason: " + a.ctl(arguments))
	}
	return nil
}
