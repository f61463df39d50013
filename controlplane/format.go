package controlplane

import (
	"bytes"
	"math"
	"strconv"
)

const (
	// MaxFileSize is the most bytes that a state file may have.
	MaxFileSize = 4096
	// NoExpiry is the expiry of a grant that lasts until reboot.
	NoExpiry int64 = math.MaxInt64

	// BootIDKey begins the line that ties a grant to a boot.
	BootIDKey = "boot_id="
	// ExpiryKey begins the line with its time limit.
	ExpiryKey = "expires_uptime_ms="

	maxExpiryDigits = 18
)

// Raw is what a state file says, before the rule is applied.
type Raw uint8

// The raw values.
const (
	Unknown Raw = iota
	Off
	On
)

func (r Raw) String() string {
	switch r {
	case On:
		return "ON"
	case Off:
		return "OFF"
	default:
		return "UNKNOWN"
	}
}

// BootID is a boot id as the kernel spells it. The zero value matches no boot.
type BootID [36]byte

func (id BootID) String() string { return string(bytes.TrimRight(id[:], "\x00")) }

// File is one state file, parsed.
type File struct {
	Raw       Raw
	BootID    BootID
	ExpiresMS int64  // uptime at which the grant ends
	Fault     Cause  // why Raw is Unknown
	Problem   string // the fault in words, with its fix
}

func (f *File) fault() Cause {
	switch f.Fault {
	case CauseMissing, CauseUntrusted, CauseMalformed:
		return f.Fault
	default:
		return CauseUnreadable
	}
}

// Bytes is the file in its one written spelling.
func (f File) Bytes() []byte {
	text := f.Raw.String() + "\n"
	if f.Raw == On && f.BootID != (BootID{}) {
		text += BootIDKey + f.BootID.String() + "\n"
		if f.ExpiresMS != NoExpiry {
			text += ExpiryKey + strconv.FormatInt(f.ExpiresMS, 10) + "\n"
		}
	}
	return []byte(text)
}

// Parse reads the content of a gate's file. It forgives what editors add, and nothing else.
func Parse(g Gate, content []byte) File {
	if len(content) > MaxFileSize {
		return malformed(g, "it has more than 4,096 bytes")
	}
	if bytes.IndexByte(content, 0) >= 0 {
		return malformed(g, "it holds NUL bytes, from a crash or from being saved as UTF-16")
	}
	file := File{ExpiresMS: NoExpiry}
	rest := bytes.TrimPrefix(content, []byte("\ufeff"))
	for number := 1; len(rest) > 0; number++ {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte("\n"))
		line = bytes.Trim(bytes.TrimSuffix(line, []byte("\r")), " \t")
		if len(line) > 0 && !file.takeLine(g, line) {
			if bytes.IndexByte(line, '\r') >= 0 {
				return malformed(g, "a line ends in CR alone, not in LF or CRLF")
			}
			return malformed(g, "line "+strconv.Itoa(number)+" is not allowed there")
		}
	}
	switch {
	case file.Raw == Unknown:
		return malformed(g, "it is empty")
	case file.Raw == On && g != EmergencyStop && file.BootID == BootID{}:
		return malformed(g, "ON has no boot id")
	}
	return file
}

// takeLine adds the next line that is not blank, and reports whether it is allowed.
func (f *File) takeLine(g Gate, line []byte) (ok bool) {
	switch {
	case f.Raw == Unknown && string(line) == "ON":
		f.Raw, ok = On, true
	case f.Raw == Unknown && string(line) == "OFF":
		f.Raw, ok = Off, true
	case f.Raw == Unknown || g == EmergencyStop:
	case f.BootID == BootID{} && bytes.HasPrefix(line, []byte(BootIDKey)):
		f.BootID, ok = parseBootID(line[len(BootIDKey):])
	case f.ExpiresMS == NoExpiry && bytes.HasPrefix(line, []byte(ExpiryKey)):
		f.ExpiresMS, ok = parseExpiry(line[len(ExpiryKey):])
	}
	return ok
}

func parseBootID(text []byte) (BootID, bool) {
	if len(text) != len(BootID{}) {
		return BootID{}, false
	}
	for i, c := range text {
		wantDash := i == 8 || i == 13 || i == 18 || i == 23
		isHex := '0' <= c && c <= '9' || 'a' <= c && c <= 'f'
		if wantDash && c != '-' || !wantDash && !isHex {
			return BootID{}, false
		}
	}
	return BootID(text), true
}

func parseExpiry(digits []byte) (int64, bool) {
	if len(digits) > maxExpiryDigits {
		return 0, false
	}
	ms, err := strconv.ParseUint(string(digits), 10, 63)
	return int64(ms), err == nil
}

func malformed(g Gate, why string) File {
	fix := "type OFF alone, or ON and below it " + BootIDKey + " with the content of " + BootIDPath +
		", and at most one " + ExpiryKey + " with 1 to 18 digits"
	if g == EmergencyStop {
		fix = "type ON or OFF alone"
	}
	return File{Fault: CauseMalformed, Problem: "state/" + g.File() + " is malformed: " + why + "; " + fix}
}
