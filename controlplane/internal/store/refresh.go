package store

import (
	"cmp"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/projection"
)

// Refresh records changes made by hand, seals the log and rewrites the projection.
func Refresh(root layout.Root) (outcome Outcome, err error) {
	err = withLock(root, func() error {
		settleErr := settleMarker(root, "")
		outcome.After = root.Reader().State()
		j := OpenJournal(root, outcome.After)
		outcome.Outside = j.NoteOutside(outcome.After)
		commitErr := cmp.Or(j.Commit(audit.Append), audit.Seal(root))
		outcome.warn(j.Warning)
		sweep(root)
		return cmp.Or(settleErr, commitErr, projection.Write(root))
	})
	return outcome, err
}

// Accept records that the log's damage has been looked into, and chains the log anew as it is.
// It returns that damage, and changes nothing if there is none.
func Accept(root layout.Root, why string) (damage []string, err error) {
	if err := checkReason(why); err != nil {
		return nil, err
	}
	err = withLock(root, func() error {
		report, err := audit.Verify(root)
		if damage = report.Damage; err != nil || len(damage) == 0 {
			return err
		}
		oldHead := "head lost"
		if report.Head != (audit.Mark{}) {
			oldHead = "head " + report.Head.String()
		}
		state := root.Reader().State()
		j := OpenJournal(root, state)
		j.Note(audit.WhatAccept, oldHead, strings.Join(damage, "; "), why)
		if err := j.Commit(audit.Restart); err != nil {
			return err
		}
		return restoreLatest(root, state, j)
	})
	return damage, err
}

// restoreLatest appends again the records that account for the state, where the damage took them
// and the old head still knew them.
func restoreLatest(root layout.Root, state *controlplane.State, old *Journal) error {
	j := OpenJournal(root, state)
	for g := range controlplane.All.Gates {
		known, accounts := old.LastChange(g, state.Files[g])
		if inLog, _ := j.last(g); accounts && known.What == g.File() && known != inLog {
			known.Why = cutReason("restored from the head: " + known.Why)
			j.pending = append(j.pending, known)
		}
	}
	return j.Commit(audit.Append)
}

func withLock(root layout.Root, work func() error) error {
	if err := root.RequireReadable(); err != nil {
		return err
	}
	lock, err := TakeLock(root, Patience)
	if err != nil {
		return explain(err)
	}
	defer lock.Release()
	return work()
}
