// Package status gathers what is known of an install, as data. Package screen words it.
package status

import (
	"math"
	"reflect"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
)

// Status is the state, and all that is shown with it.
type Status struct {
	Root    layout.Root
	At      time.Time // when the state was read
	State   controlplane.State
	Changes [controlplane.EmergencyStop + 1]audit.Record // what accounts for each file; zero for an unrecorded edit
	LogErr  string

	Agents    []runs.Run
	AgentsErr string

	Owed    []owed.Debt
	OwedErr string
	Fleet   fleetnote.Link
}

// Read refuses to pass "unreadable" off as the true state.
func Read(root layout.Root) (Status, error) {
	if err := advice.RequireTrueView(root); err != nil {
		return Status{}, err
	}
	s := Status{Root: root}
	s.readHistory()
	s.readAgents()
	s.readOwed()
	s.Fleet = fleetnote.ReadLink(root)
	return s, nil
}

// readHistory shows closings and expiries whose records are still to be written.
func (s *Status) readHistory() {
	j := journal.Open(s.Root, "")
	j.CatchUp()
	if s.State, s.At = *j.State, time.Now().Add(time.Duration(j.State.UptimeMS)*time.Millisecond-controlplane.Uptime()); j.Err != nil {
		s.LogErr = "the audit log cannot be read: " + j.Err.Error()
	}
	for g := range controlplane.All.Gates {
		record := j.Last(g)
		if j.Tells(g, s.State.Files[g]) && (record.Who != audit.WhoOutside || !j.Outside.Has(g)) {
			s.Changes[g] = record
		}
	}
	if s.State.StoppedByMarkerAlone() {
		s.Changes[controlplane.EmergencyStop] = audit.Record{} // that one is about the last resume
	}
	for _, record := range j.Pending() {
		if record.What == audit.WhatMarker {
			s.Changes[controlplane.EmergencyStop] = record
		}
	}
}

func (s *Status) readAgents() {
	var err error
	if s.Agents, err = runs.List(s.Root); err != nil {
		s.AgentsErr = err.Error()
	}
}

func (s *Status) readOwed() {
	var err error
	if s.Owed, err = owed.List(s.Root); err != nil {
		s.OwedErr = "cannot tell whether an on_close is owed: " + err.Error()
	}
}

// SameAs ignores the passing of time, unless it has closed a gate.
func (s Status) SameAs(other Status) bool {
	sameGates := s.State.Open() == other.State.Open()
	s.At, s.State.UptimeMS, s.Fleet.Age = other.At, other.State.UptimeMS, other.Fleet.Age
	for g, record := range s.Changes {
		if journal.IsEnding(record) { // its time is worked out anew until it is recorded
			s.Changes[g].When = other.Changes[g].When
		}
	}
	return sameGates && reflect.DeepEqual(s, other)
}

// Left is the time until the first of these gates that is open closes by itself, if one will.
func Left(state *controlplane.State, gates ...controlplane.Gate) (left time.Duration, limited bool) {
	ends := controlplane.NoExpiry
	for g := range (controlplane.SetOf(gates...) & state.Open()).Gates {
		ends = min(ends, state.EndsMS(g))
	}
	const longest = math.MaxInt64 / int64(time.Millisecond) // a limit typed by hand may be longer
	return time.Duration(min(ends-state.UptimeMS, longest)) * time.Millisecond, ends != controlplane.NoExpiry
}

// Fresh is how long a copy of the state stays true if nobody changes it. Without a limit, that is until reboot.
func Fresh(state *controlplane.State) (left time.Duration, limited bool) {
	return Left(state, slices.Collect(controlplane.Positive.Gates)...)
}

// Ended is when a gate's last grant ended by itself, if it did.
func (s Status) Ended(g controlplane.Gate) (time.Time, bool) {
	when, dated := s.Changes[g].Time()
	return when, dated && journal.IsEnding(s.Changes[g])
}

// Change is what one command did, and nothing that another did meanwhile.
type Change struct {
	Before, After *controlplane.State
	Named         controlplane.Set
	AskedEndMS    int64            // of a grant; a gate that it needs may end it earlier
	Closed        controlplane.Set // gates that were open, and the emergency stop if this command set it
	Cleared       controlplane.Set // grants that were on disk, but not in force
}
