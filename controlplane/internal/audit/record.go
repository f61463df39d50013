// Package audit keeps the append-only log and the SHA-256 chain that proves it.
package audit

import (
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// MaxReason is the most bytes that a reason may have.
const MaxReason = 4096

// What a record is about, other than a state file.
const (
	WhatInstall   = "install"
	WhatUninstall = "uninstall"
	WhatMarker    = "stop_marker"
	WhatTorn      = "audit_torn_line"
	WhatAccept    = "audit_accept"
)

const (
	separator = " | "
	reserved  = `\|`
	// UnknownBoot fills BOOT_ID where the kernel gives none.
	UnknownBoot = "unknown"
	// NoValue fills OLD and NEW where there is no value.
	NoValue = "-"
)

// Record is one line of the log.
type Record struct {
	When   string `json:"when"`
	Who    string `json:"who"`
	What   string `json:"what"`
	Old    string `json:"old"`
	New    string `json:"new"`
	Why    string `json:"why"`
	BootID string `json:"boot_id"`
}

// Stamp starts a record of this moment.
func Stamp(who string, boot controlplane.BootID) Record {
	record := Record{When: time.Now().UTC().Format(time.RFC3339), Who: text.Cut(who, maxWho), Old: NoValue, New: NoValue, BootID: boot.String()}
	if record.BootID == "" {
		record.BootID = UnknownBoot
	}
	return record
}

func (r *Record) fields() [7]*string {
	return [...]*string{&r.When, &r.Who, &r.What, &r.Old, &r.New, &r.Why, &r.BootID}
}

// Line is the record as the log holds it, without the line end.
func (r Record) Line() string {
	var escaped []string
	for _, field := range r.fields() {
		escaped = append(escaped, text.Escape(*field, reserved))
	}
	return strings.Join(escaped, separator)
}

// ParseLine reads a line of seven fields, with or without its end. Older scripts may have written other lines too.
func ParseLine(line string) (record Record, ok bool) {
	rest, more := strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), true
	for _, field := range record.fields() {
		if !more {
			return Record{}, false
		}
		*field, rest, more = strings.Cut(rest, separator)
		*field = unescape(*field)
	}
	if more {
		return Record{}, false
	}
	return record, true
}

// unescape leaves a field as it is unless Line could have written it: older scripts did not escape.
func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	plain, err := strconv.Unquote(`"` + strings.ReplaceAll(field, `"`, `\"`) + `"`)
	if err != nil || text.Escape(plain, reserved) != field {
		return field
	}
	return plain
}

// isWhole tells a record from one that a crash cut short in its last field.
func (r Record) isWhole() bool {
	return len(r.BootID) == len(controlplane.BootID{}) || r.BootID == UnknownBoot
}

// Time is WHEN as a time. Older scripts may have used the spellings of date(1).
func (r Record) Time() (time.Time, bool) {
	for _, form := range []string{time.RFC3339, "2006-01-02T15:04:05-0700", time.DateTime} {
		if when, err := time.Parse(form, r.When); err == nil {
			return when, true
		}
	}
	return time.Time{}, false
}

const (
	// WhoOutside stands for whoever changed a file without controlctl.
	WhoOutside = "unknown"
	// WhoSystem stands for an expiry or a reboot.
	WhoSystem = "system"

	maxWho     = 256
	noLoginUID = "4294967295"
)

// Who names the person behind this process: behind sudo or doas, else the one who logged in
// and became root, else the user. Only root's environment is believed.
func Who() string {
	uid := strconv.Itoa(os.Geteuid())
	if uid == "0" {
		for _, variable := range []string{"SUDO_USER", "DOAS_USER"} {
			if name := os.Getenv(variable); name != "" && name != "root" {
				return name
			}
		}
		if login, err := os.ReadFile("/proc/self/loginuid"); err == nil && string(login) != noLoginUID {
			uid = string(login)
		}
	}
	if account, err := user.LookupId(uid); err == nil {
		return account.Username
	}
	return "uid " + uid
}

// WhySettled is the reason of whoever writes a stop that was only a marker to the state files.
const WhySettled = "the stop marker, put on disk"
