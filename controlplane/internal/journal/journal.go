// Package journal is the history of the gates: what the audit log last said about each, and the
// records that bring it up to date. It changes no gate, and writes nothing before Commit.
package journal

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Journal collects records. Each record's OLD is what the log last said about that file, so the
// log reads as one unbroken story.
type Journal struct {
	State   *controlplane.State // as Open found it
	Outside controlplane.Set    // the files that CatchUp found changed without controlctl
	Warning string              // from a commit whose records are on disk but could not be sealed
	Err     error               // why the log or a note could not be read

	root    layout.Root
	stamp   audit.Record
	notes   []note
	latest  map[string]audit.Record
	pending []audit.Record
	taken   []note // the notes that the pending records tell of
}

// Open reads the state, the closings' notes and the log, in that order: a file changes only after
// its opening is recorded, and in one step with its closing's note.
func Open(root layout.Root, actor string) *Journal {
	j := &Journal{root: root, State: ReadState(root)}
	for range 100 { // a closing that is under way changes each file twice at most
		earlier := j.State
		j.notes, j.Err = readNotes(root, earlier.BootID.String())
		if j.State = ReadState(root); j.State.Files == earlier.Files {
			break
		}
	}
	var err error
	j.latest, err = audit.Latest(root)
	j.stamp, j.Err = audit.Stamp(actor, j.State.BootID), cmp.Or(err, j.Err)
	return j
}

// Last is the last record about a file, which is the install's until it has one.
func (j *Journal) Last(g controlplane.Gate) audit.Record {
	return cmp.Or(j.latest[g.File()], j.latest[audit.WhatInstall])
}

// LastMarker is the record of the marker with which the present stop began, if it has one.
func (j *Journal) LastMarker() audit.Record { return j.latest[audit.WhatMarker] }

// known is the file as the log has it. A grant that has ended by itself is still on disk.
func (j *Journal) known(g controlplane.Gate) (file controlplane.File, ended bool) {
	switch record, found := j.latest[g.File()]; {
	case !found:
		return Closed(g), false
	case IsEnding(record):
		return parse(g, record.Old, record.BootID), true
	default:
		return parse(g, record.New, record.BootID), false
	}
}

// Tells reports whether the last record about a gate accounts for this file.
func (j *Journal) Tells(g controlplane.Gate, file controlplane.File) bool {
	known, ended := j.known(g)
	return same(known, file) || ended && file.Raw == controlplane.Off
}

// InstalledVersion is the version that the last install put in place.
func (j *Journal) InstalledVersion() string {
	return cmp.Or(j.latest[audit.WhatInstall].New, audit.NoValue)
}

// Event adds a record about something other than a state file.
func (j *Journal) Event(what, from, to, why string) {
	record := j.stamp
	record.What, record.Old, record.New, record.Why = what, from, to, why
	j.Add(record)
}

// Change adds the actor's record about a state file.
func (j *Journal) Change(g controlplane.Gate, file controlplane.File, why string) {
	record := j.stamp
	record.New, record.Why = Value(file, record.BootID), why
	if left := file.ExpiresMS - j.State.UptimeMS; file.Raw == controlplane.On && left > 0 && left < clock.MaxSpan.Milliseconds() {
		record.New += " (" + lengthPrefix + clock.Span(left) + ")"
	}
	j.follow(g, record)
}

// follow adds a record about a state file, taking up where the last one left off.
func (j *Journal) follow(g controlplane.Gate, record audit.Record) {
	record.What = g.File()
	record.Old, _ = cutRemark(cmp.Or(j.latest[g.File()].New, Closed(g).Raw.String()))
	j.Add(record)
}

// Add adds a record as it is, but for a reason that is too long. An ending is found late, and
// moves up to its time, though never past a record of its own gate.
func (j *Journal) Add(record audit.Record) {
	record.Why = text.Cut(record.Why, audit.MaxReason)
	at := len(j.pending)
	for IsEnding(record) && at > 0 && j.pending[at-1].When > record.When && j.pending[at-1].What != record.What {
		at--
	}
	j.latest[record.What], j.pending = record, slices.Insert(j.pending, at, record)
}

// Pending are the records that the log does not have yet.
func (j *Journal) Pending() []audit.Record { return j.pending }

// Commit puts them on disk with one of audit's ways to append, and removes the notes that they
// tell of. The caller holds the writers' lock.
func (j *Journal) Commit(appendTo func(layout.Root, ...audit.Record) error) (err error) {
	records, notes := j.pending, j.taken
	if j.pending, j.taken = nil, nil; j.Err != nil {
		return j.Err
	}
	for _, n := range notes {
		n.setTaken()
	}
	if len(records) > 0 {
		err = appendTo(j.root, records...)
	}
	if errors.Is(err, audit.ErrHeadLost) {
		j.Warning, err = err.Error()+". The record is written but not sealed. See: "+advice.Ctl(j.root, "audit verify"), nil
	} else if err != nil {
		return err
	}
	for _, n := range notes {
		err = cmp.Or(err, n.remove())
	}
	return err
}

// Accept chains a damaged log anew, and returns the damage. The caller holds the writers' lock.
func Accept(root layout.Root, actor, why string) (damage []string, err error) {
	report, err := audit.Verify(root)
	if err != nil || len(report.Damage) == 0 {
		return nil, err
	}
	oldHead := "head lost"
	if report.Head != (audit.Checkpoint{}) {
		oldHead = "head " + report.Head.String()
	}
	old := Open(root, actor)
	old.Event(audit.WhatAccept, oldHead, strings.Join(report.Damage, "; "), why)
	if err := old.Commit(audit.Restart); err != nil {
		return nil, err
	}
	// The damage may have taken records that account for the state, and that the old head still knew.
	j := Open(root, actor)
	for g := range controlplane.All.Gates {
		if known := old.Last(g); old.Tells(g, j.State.Files[g]) && known.What == g.File() && known != j.Last(g) {
			known.Why = "restored from the head: " + known.Why
			j.Add(known)
		}
	}
	return report.Damage, j.Commit(audit.Append)
}
