package controlplane

import "errors"

// Cause says why a gate is open or closed.
type Cause string

// The causes. For a positive gate, the first that applies counts, in this order.
const (
	CauseEmergency  Cause = "emergency"
	CauseMissing    Cause = "missing"
	CauseUnreadable Cause = "unreadable"
	CauseUntrusted  Cause = "untrusted"
	CauseMalformed  Cause = "malformed"
	CauseOff        Cause = "off"
	CauseNoBootID   Cause = "no_boot_id"
	CauseOtherBoot  Cause = "other_boot"
	CauseExpired    Cause = "expired"
	CauseParentOff  Cause = "parent_off"
	CauseGranted    Cause = "granted"

	// CauseOn is the emergency stop's own cause while it is set.
	CauseOn Cause = "on"
	// CauseUnknownGate answers a question that names no gate, or something that is none.
	CauseUnknownGate Cause = "unknown_gate"
)

var errNoGate = errors.New("name at least one gate: global, mutations, save, delete or trading")

// State is everything that a decision depends on, as it was read at one time.
type State struct {
	Files    [EmergencyStop + 1]File // indexed by Gate
	Marker   Cause                   // CauseOn if a stop marker exists, CauseUnreadable if one may
	BootID   BootID                  // the kernel's; zero if it could not be read
	UptimeMS int64                   // CLOCK_BOOTTIME
}

// Cause is the rule: a positive gate is open only if this is CauseGranted.
func (s *State) Cause(g Gate) Cause {
	if g == EmergencyStop {
		return s.emergencyCause()
	}
	if !Positive.Has(g) {
		return CauseUnknownGate
	}
	file := &s.Files[g]
	switch {
	case s.Stopped():
		return CauseEmergency
	case file.Raw == Off:
		return CauseOff
	case file.Raw != On:
		return file.fault()
	case s.BootID == BootID{}:
		return CauseNoBootID
	case file.BootID != s.BootID:
		return CauseOtherBoot
	case s.UptimeMS >= file.ExpiresMS:
		return CauseExpired
	}
	for parent := range g.Needs().Gates {
		if s.Cause(parent) != CauseGranted {
			return CauseParentOff
		}
	}
	return CauseGranted
}

func (s *State) emergencyCause() Cause {
	switch file := &s.Files[EmergencyStop]; {
	case file.Raw == On:
		return CauseOn
	case file.Raw != Off:
		return file.fault()
	case s.Marker != "":
		return s.Marker
	}
	return CauseOff
}

// Stopped reports whether the emergency stop is in force.
func (s *State) Stopped() bool { return s.emergencyCause() != CauseOff }

// Open is the set of open gates.
func (s *State) Open() Set {
	var open Set
	for g := range Positive.Gates {
		if s.Cause(g) == CauseGranted {
			open |= SetOf(g)
		}
	}
	return open
}

// Decision is the answer to one question. A denial names the first closed gate.
type Decision struct {
	Allow  bool
	Gate   Gate
	Cause  Cause
	Detail string
}

// Decide allows only if the set is not empty and every gate in it is open.
func (s *State) Decide(gates Set) Decision {
	if gates == 0 || gates&^Positive != 0 {
		return Decision{Cause: CauseUnknownGate, Detail: errNoGate.Error()}
	}
	for g := range gates.Gates {
		if cause := s.Cause(g); cause != CauseGranted {
			return Decision{Gate: g, Cause: cause, Detail: s.Detail(g)}
		}
	}
	return Decision{Allow: true, Cause: CauseGranted}
}
