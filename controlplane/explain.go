package controlplane

// Meaning puts a cause into words that give nothing away about the files.
func (c Cause) Meaning() string {
	switch c {
	case CauseEmergency, CauseOn:
		return "the emergency stop is on"
	case CauseMissing, CauseUnreadable, CauseUntrusted, CauseMalformed:
		return "its state file is " + string(c)
	case CauseOff:
		return "not granted"
	case CauseNoBootID:
		return "the kernel's boot id cannot be read"
	case CauseOtherBoot:
		return "its grant is from an earlier boot"
	case CauseExpired:
		return "its grant has expired"
	case CauseParentOff:
		return "a gate that it needs is closed"
	case CauseGranted:
		return "granted"
	default:
		return "there is no such gate"
	}
}

// Detail puts a gate's cause into words for the operator, with the file and the fix if one is broken.
func (s *State) Detail(g Gate) string {
	switch cause := s.Cause(g); {
	case cause == CauseEmergency:
		return s.Detail(EmergencyStop)
	case cause == CauseParentOff:
		return "it needs " + (g.Needs() &^ s.Open()).String()
	case s.Files[g.row()].Problem != "":
		return s.Files[g].Problem
	case g != EmergencyStop || s.Files[g].Raw != Off:
		return cause.Meaning()
	case cause == CauseOn:
		return "the emergency stop is on, by a marker in " + MarkerFolder
	case cause == CauseUnreadable:
		return MarkerFolder + " cannot be searched for a stop marker"
	}
	return "the emergency stop is off"
}

// Effective is the value that the contract prints for a gate: "ON" or "OFF".
func (s *State) Effective(g Gate) string {
	if s.Cause(g) == CauseGranted || g == EmergencyStop && s.Stopped() {
		return On.String()
	}
	return Off.String()
}

// EndsMS is the uptime at which an open gate closes by itself: its own expiry, or that of a
// gate that it needs. It is NoExpiry if only a reboot will.
func (s *State) EndsMS(g Gate) int64 {
	ends := s.Files[g.row()].ExpiresMS
	for parent := range g.Needs().Gates {
		ends = min(ends, s.Files[parent].ExpiresMS)
	}
	return ends
}

// StoppedByMarkerAlone reports whether the stop is not on disk, and so will not survive a reboot.
func (s *State) StoppedByMarkerAlone() bool {
	return s.Marker == CauseOn && s.Files[EmergencyStop].Raw == Off
}
