package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
)

// say writes a result. A change has been made whether or not anyone reads about it.
func say(output string) { _, _ = os.Stdout.WriteString(output) }

func shout(headline string, cause error) {
	_, _ = os.Stderr.WriteString(screen.StyleFor(os.Stderr).Alarm(headline) + "\n")
	program.Warn(cause.Error())
}

// reading runs a command that needs the install, and refuses first if that is out of sight.
func (a *app) reading(work func() error) func(*cobra.Command, []string) {
	return func(*cobra.Command, []string) {
		err := a.root.RequireReadable()
		if err == nil {
			err = work()
		}
		a.code = max(a.code, program.Exit(err))
	}
}

func (a *app) fail(headline string, cause error) {
	shout(headline, a.withRemedy(cause))
	a.code = cli.Failed
}

// report tells of a change's bookkeeping, and returns its exit code.
func report(outcome store.Outcome) int {
	if outcome.Outside != 0 {
		say("recorded outside changes to " + outcome.Outside.String() + "\n")
	}
	if outcome.Warning != "" {
		program.Warn(outcome.Warning)
	}
	if outcome.ProjectionErr != nil {
		program.Warn(outcome.ProjectionErr.Error())
	}
	if len(outcome.Unrecorded) > 0 {
		program.Warn("closed, but not fully recorded:\n  " + strings.Join(outcome.Unrecorded, "\n  "))
		return cli.Unrecorded
	}
	return cli.OK
}

func (a *app) sayOwed() { say(screen.OwedNow(a.root, screen.StyleFor(os.Stdout), program.Warn)) }

// withRemedy adds the way on to an error of the store.
func (a *app) withRemedy(err error) error {
	switch {
	case errors.Is(err, store.ErrStopped):
		return fmt.Errorf("%w\nLift it first: %s", err, a.ctl("resume --why REASON"))
	case errors.Is(err, store.ErrUntrusted):
		return fmt.Errorf("%w\nFor the fix: %s", err, a.ctl("doctor"))
	case errors.Is(err, store.ErrStateMissing):
		return fmt.Errorf("%w\nMake it anew with: %s", err, a.ctl("stop"))
	case errors.Is(err, store.ErrStillOpen):
		return fmt.Errorf("%w\nA stop has more ways to close: %s", err, a.ctl("stop"))
	case errors.Is(err, store.ErrNoMarker):
		return fmt.Errorf("%w\nEnd the agent's process yourself", err)
	}
	return err
}
