// Package status gathers what is known of an install, as data. Package screen words it.
package status

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/report"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
)

// Status is the state, and all that is shown with it.
type Status struct {
	Root    layout.Root
	At      time.Time // when the state was read
	State   controlplane.State
	Changes [controlplane.EmergencyStop + 1]audit.Record // what accounts for each file; zero for an unrecorded edit
	Agents  []runs.Run
	Owed    []owed.Debt
	Fleet   fleetnote.Link

	LogErr, AgentsErr, OwedErr error
}

// Read refuses to pass "unreadable" off as the true state.
func Read(root layout.Root) (Status, error) {
	if err := advice.RequireTrueView(root); err != nil {
		return Status{}, err
	}
	s := Status{Root: root, Fleet: fleetnote.ReadLink(root)}
	s.readHistory()
	s.Agents, s.AgentsErr = runs.List(root)
	s.Owed, s.OwedErr = Owed(root)
	return s, nil
}

// Owed lists each on_close that is due.
func Owed(root layout.Root) ([]owed.Debt, error) {
	debts, err := owed.List(root)
	if err != nil {
		err = fmt.Errorf("cannot tell whether an on_close is owed: %w", err)
	}
	return debts, err
}

// Problems is all that is wrong with the state, or that could not be read.
func (s Status) Problems() []string {
	problems := append([]string{}, report.Troubles(&s.State)...)
	for _, err := range []error{s.LogErr, s.AgentsErr, s.OwedErr} {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	if trouble := s.Fleet.Trouble(); trouble != "" {
		problems = append(problems, trouble)
	}
	return problems
}

// readHistory shows closings and expiries whose records are still to be written.
func (s *Status) readHistory() {
	j := journal.Open(s.Root, "")
	j.CatchUp()
	if s.State, s.At = *j.State, time.Now().Add(time.Duration(j.State.UptimeMS)*time.Millisecond-controlplane.Uptime()); j.Err != nil {
		s.LogErr = fmt.Errorf("the audit log cannot be read: %w", j.Err)
	}
	for g := range controlplane.All.Gates {
		record := j.Last(g)
		if j.Tells(g, s.State.Files[g]) && (record.Who != audit.WhoOutside || !j.Outside.Has(g)) {
			s.Changes[g] = record
		}
	}
	if s.State.StoppedByMarkerAlone() {
		s.Changes[controlplane.EmergencyStop] = j.LastMarker() // the file's is about the last resume
	} else if file := s.Changes[controlplane.EmergencyStop]; file.Why == audit.WhySettled {
		s.Changes[controlplane.EmergencyStop] = cmp.Or(j.LastMarker(), file)
	}
	for _, record := range j.Pending() {
		if record.What == audit.WhatMarker {
			s.Changes[controlplane.EmergencyStop] = record
		}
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
func Left(state *controlplane.State, gates controlplane.Set) (left time.Duration, limited bool) {
	ends := controlplane.NoExpiry
	for g := range (gates & state.Open()).Gates {
		ends = min(ends, state.EndsMS(g))
	}
	const longest = math.MaxInt64 / int64(time.Millisecond) // a limit typed by hand may be longer
	return time.Duration(min(ends-state.UptimeMS, longest)) * time.Millisecond, ends != controlplane.NoExpiry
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
