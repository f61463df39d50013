package screen

import (
	"encoding/json"
	"fmt"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/report"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// JSON is the reader's JSON, with each gate's time left and last change.
func (s Status) JSON() string {
	more := map[controlplane.Gate]string{}
	for g := range controlplane.All.Gates {
		if ms, limited := leftMS(&s.State, g); limited {
			more[g] += fmt.Sprintf(`,"left_ms":%d`, ms)
		}
		if s.Changes[g] != (audit.Record{}) {
			record, _ := json.Marshal(s.Changes[g]) // strings cannot fail
			more[g] += `,"last_change":` + text.JSON(record)
		}
	}
	return report.JSON(&s.State, more)
}

// Prometheus is the status in the text exposition format. No label holds a user's text.
func (s Status) Prometheus() string {
	var out strings.Builder
	family := func(name, help string) func(labels string, value float64) {
		fmt.Fprintf(&out, "# HELP control_plane_%s %s\n# TYPE control_plane_%[1]s gauge\n", name, help)
		return func(labels string, value float64) {
			fmt.Fprintf(&out, "control_plane_%s%s %.14g\n", name, labels, value)
		}
	}
	flag := map[bool]float64{true: 1}
	label := func(g controlplane.Gate) string { return `{gate="` + g.File() + `"}` }

	family("emergency_stop", "Whether the emergency stop is in force.")("", flag[s.State.Stopped()])
	sample := family("gate_open", "Whether the gate is open.")
	for g := range controlplane.Positive.Gates {
		sample(label(g), flag[s.State.Open().Has(g)])
	}
	sample = family("gate_cause", "Why the state file has its effective value.")
	for g := range controlplane.All.Gates {
		sample(`{gate="`+g.File()+`",cause="`+string(s.State.Cause(g))+`"}`, 1)
	}
	sample = family("grant_remaining_seconds", "Time until an open gate with a limit closes.")
	for g := range controlplane.Positive.Gates {
		if ms, limited := leftMS(&s.State, g); limited {
			sample(label(g), float64(ms)/1000)
		}
	}
	return out.String()
}
