package main

import (
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/projection"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// settleTime lets an editor or a redirection finish writing before its change is recorded.
const settleTime = 100 * time.Millisecond

func (a *app) refreshCommand() *cobra.Command {
	var following bool
	command := &cobra.Command{
		Use:     "refresh",
		Short:   "Record changes made by hand, and rewrite the projection",
		Example: `  sudo controlctl refresh`,
		Args:    cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			if following && a.root.RequireReadable() == nil {
				a.keepFresh()
			}
			if _, err := a.refresh(); err != nil {
				a.code = program.Exit(err)
				return
			}
			say("The projection is current.\n")
		},
	}
	command.Flags().BoolVar(&following, "follow", false, "keep doing so at each change and expiry")
	return command
}

func (a *app) refresh() (*controlplane.State, error) {
	outcome, err := store.Refresh(a.root)
	if err == nil {
		say(screen.Outside(outcome))
		for _, warning := range outcome.Warnings {
			program.Warn(warning)
		}
	}
	return outcome.After, err
}

// keepFresh never returns. It outlives a full disk or a held lock, and reports each outage once.
func (a *app) keepFresh() {
	watcher := watch.New(a.root)
	var refreshed *controlplane.State
	for failing := false; ; {
		state := a.root.Reader().State()
		if refreshed != nil && state.Files == refreshed.Files && projection.IsCurrent(a.root) {
			watcher.Wait(state)
			continue
		}
		time.Sleep(settleTime)
		after, err := a.refresh()
		if err != nil && !failing {
			program.Warn(err.Error() + "; trying again each second")
		}
		if refreshed, failing = after, err != nil; failing {
			refreshed = nil
			time.Sleep(time.Second)
		}
	}
}
