package fleet

import (
	"errors"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
)

// stopAs is the package's only way into the store.
func stopAs(who string, root layout.Root, why string, say func(string), onClosed func(status.Change)) (store.Outcome, error) {
	return store.Store{Root: root, Actor: who, OnClosed: onClosed, OnStall: func(err error) {
		if err != nil {
			say("NOT STOPPED yet: " + err.Error())
		} else {
			say("STOPPED by a marker; waiting for the disk")
		}
	}}.Stop(why)
}

// StopHost is the sender's stop of its own host. It fails unless the host could confirm it.
func StopHost(root layout.Root, why string, say func(string), closed func()) error {
	outcome, err := stopAs("fleet:"+sender(), root, why, say, func(status.Change) { closed() })
	for _, flaw := range outcome.Unrecorded {
		say(flaw)
	}
	if err != nil {
		return err
	} else if left := endAgents(root); left != "" {
		return errors.New(left)
	}
	return nil
}

// owedCancels words each on_close that is due, and reports whether a run is sending one just now.
func owedCancels(root layout.Root) (words string, sending bool) {
	debts, err := owed.List(root)
	var all []string
	if err != nil {
		all = append(all, "cannot tell whether an on_close is owed: "+err.Error())
	}
	for _, debt := range debts {
		how := "is owed"
		if debt.Sending {
			how, sending = "is being sent", true
		} else if debt.Failure != "" {
			how = "failed: " + debt.Failure
		}
		all = append(all, "on_close of "+debt.Name+" (profile "+debt.Profile+") "+how)
	}
	return cut(strings.Join(all, "; "), maxLeft), sending
}

// endAgents sees to it that a stopped host's agents are gone, or says what is left.
func endAgents(root layout.Root) string {
	outcome, err := runs.End(root, time.Now())
	var left []string
	for _, agent := range outcome.Left {
		left = append(left, "still running: "+agent.String())
	}
	if err != nil {
		left = append(left, err.Error())
	}
	return cut(strings.Join(left, "; "), maxLeft)
}
