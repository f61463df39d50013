package main

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// stopCommand is only for the help and the completions. No flag parser stands before a stop.
func stopCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "stop [WORDS...]",
		Short: "Set the emergency stop and clear every grant",
		Long: `Set the emergency stop and clear every grant. It never asks, and any other
words or flags, except --root DIR, become the reason.`,
		Example: `  sudo controlctl stop
  sudo controlctl stop it is selling everything`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return errors.New("write stop before its words") },
	}
	command.Flags().String("why", "", "the reason, for the audit log")
	return command
}

// ignoreInterruptions lets a closing finish and report truly through a lost terminal, a closed pipe or Ctrl-C.
func ignoreInterruptions() { signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGINT) }

func (a *app) stop(args []string) {
	ignoreInterruptions()
	why, err := cli.StopReason(args, map[string]func(string) error{"--root": a.root.Set})
	if err != nil {
		a.fail("NOT STOPPED", err)
		return
	}
	if why == "--help" {
		a.helpFor("stop")
		shout("NOT STOPPED", errors.New("that was only the help; to stop: "+a.ctl("stop")))
		a.code = cli.WrongUsage
		return
	}
	began := time.Now()
	endAgents := sync.OnceValues(func() (runs.Outcome, error) { return runs.End(a.root, began) })
	// The agents wait neither for the output, nor for the disk or the log.
	tellAgents := sync.OnceValue(func() int { return reportAgents(endAgents()) })
	stopped := func(announce func()) {
		go func() { _, _ = endAgents() }()
		announce()
		go tellAgents()
	}
	closer := a.store()
	closer.OnClosed = func(change status.Change) { stopped(func() { a.sayStopped(change) }) }
	closer.OnStall = func(err error) {
		if err != nil {
			program.Warn("NOT STOPPED yet: " + a.withRemedy(err).Error())
		} else {
			stopped(func() { program.Warn("STOPPED by a marker, which will not survive a reboot; waiting for the disk") })
		}
	}
	outcome, err := closer.Stop(why)
	if err != nil {
		a.fail("NOT STOPPED", err)
		return
	}
	a.code = max(tellAgents(), report(outcome))
	a.sayOwed()
	if outcome.After.StoppedByMarkerAlone() {
		program.Warn("this stop is only a marker in " + controlplane.RunFolder + " and will not survive a reboot\n" +
			"Once the disk can be written, repeat it: " + a.ctl("stop"))
	}
}

func (a *app) sayStopped(change status.Change) {
	headline := "STOPPED."
	if change.Before.Cause(controlplane.EmergencyStop) == controlplane.CauseOn {
		headline = "STOPPED already."
	}
	say(screen.StyleFor(os.Stdout).Alarm(headline) + " Every gate of " + text.Line(string(a.root)) + " is closed.\n" + screen.Closed(change))
}

func reportAgents(agents runs.Outcome, err error) int {
	say(screen.Ended(agents.Ended))
	if err = errors.Join(err, agents.Err()); err != nil {
		program.Warn(err.Error())
		return cli.Unrecorded
	}
	return cli.OK
}
