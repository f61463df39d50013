package timeline

import (
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// changes tells of the gates: what the audit log has, and what its next writer will add, such as an expiry.
type changes struct {
	root layout.Root
	// early are the records that were told before the log had them, by their content, with their time.
	early map[audit.Record]time.Time
}

// timeless leaves out the time, which a record only gets for good when it is written.
func timeless(record audit.Record) audit.Record {
	record.When = ""
	return record
}

// parse passes over what was told early, and over the lines of older scripts that have no time.
func (c *changes) parse(line []byte, _ *file) (activity.Event, bool) {
	record, _ := audit.ParseLine(string(line))
	when, ok := record.Time()
	if told, found := c.early[timeless(record)]; found && when.After(told.Add(-2*time.Second)) {
		delete(c.early, timeless(record))
		return activity.Event{}, false
	}
	return eventOf(record, when), ok
}

// unlogged returns what is new of that kind. Call forget once the log has been read after it.
func (c *changes) unlogged() (events []activity.Event, forget func()) {
	j, pending := journal.Open(c.root, ""), map[audit.Record]bool{}
	if j.Err == nil {
		j.CatchUp()
	}
	for _, record := range j.Pending() {
		when, sure := record.Time()
		if record.Who == audit.WhoOutside {
			when, sure = c.editedByHand(record.What)
		}
		pending[timeless(record)] = true
		if _, told := c.early[timeless(record)]; sure && !told {
			events, c.early[timeless(record)] = append(events, eventOf(record, when)), when
		}
	}
	return events, func() {
		maps.DeleteFunc(c.early, func(record audit.Record, _ time.Time) bool { return !pending[record] })
	}
}

// editedByHand rules out a grant that is under way, whose record comes a moment before its file.
func (c *changes) editedByHand(name string) (when time.Time, sure bool) {
	var state, log unix.Stat_t
	if unix.Lstat(c.root.Path(layout.State+"/"+name), &state) != nil || unix.Lstat(c.root.Path(layout.Log), &log) != nil {
		return when, false
	}
	when = time.Unix(state.Ctim.Unix())
	return when, state.Ctim.Nano() >= log.Mtim.Nano() && time.Since(when) > time.Second
}

// eventOf counts a change as an allow if it opens a gate or lifts a stop. Needs is the gate.
func eventOf(record audit.Record, when time.Time) activity.Event {
	e := activity.Event{When: when, Kind: activity.Gate, Count: 1}
	// Words with = are for programs, such as the expiry in uptime.
	value := slices.DeleteFunc(strings.Fields(record.New), func(word string) bool { return word == audit.NoValue || strings.Contains(word, "=") })
	if g, isGate := layout.GateOf(record.What); isGate {
		record.What, e.Cause, e.Needs = g.String(), controlplane.CauseOff, controlplane.SetOf(g)
		if g == controlplane.EmergencyStop {
			e.Allow, e.Cause = record.New == controlplane.Off.String(), controlplane.CauseEmergency
		} else if e.Allow = strings.HasPrefix(record.New, controlplane.On.String()); strings.Contains(record.New, "(expired)") {
			e.Cause = controlplane.CauseExpired
		}
	}
	if e.Allow {
		e.Cause = controlplane.CauseGranted
	}
	e.What = strings.Join(append([]string{record.What}, value...), " ") + " by " + record.Who + ": " + record.Why
	return e
}
