package screen

import (
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/report"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// document is the reader's JSON, and more.
type document struct {
	BootID   string              `json:"boot_id"`
	Gates    map[string]gateJSON `json:"gates"`
	Agents   []runs.Run          `json:"agents"`
	Owed     []owed.Debt         `json:"on_close"`
	Fleet    *fleetJSON          `json:"fleet,omitzero"`
	Problems []string            `json:"problems"`
}

type gateJSON struct {
	report.Gate
	LeftMS     int64        `json:"left_ms,omitzero"`
	EndsAt     time.Time    `json:"ends_at,omitzero"`
	EndedAt    time.Time    `json:"ended_at,omitzero"`
	LastChange audit.Record `json:"last_change,omitzero"`
}

type fleetJSON struct {
	Linked     bool            `json:"linked"`
	ProofAgeMS int64           `json:"proof_age_ms,omitzero"`
	Stop       *fleetnote.Stop `json:"stop,omitzero"`
	Problem    string          `json:"problem,omitzero"`
}

// JSON is the status for programs, on one line.
func JSON(s status.Status) string {
	d := document{s.State.BootID.String(), map[string]gateJSON{}, append([]runs.Run{}, s.Agents...), append([]owed.Debt{}, s.Owed...), nil, s.Problems()}
	for g := range controlplane.All.Gates {
		gate := gateJSON{Gate: report.GateOf(&s.State, g), LastChange: s.Changes[g]}
		if left, limited := status.Left(&s.State, controlplane.SetOf(g)); limited {
			gate.LeftMS, gate.EndsAt = left.Milliseconds(), s.At.Add(left).UTC().Round(time.Second)
		} else if ended, known := s.Ended(g); known {
			gate.EndedAt = ended.UTC()
		}
		d.Gates[g.File()] = gate
	}
	if link := s.Fleet; link.Joined {
		d.Fleet = &fleetJSON{link.Up, link.Age.Milliseconds(), link.Stop, link.Problem}
	}
	return text.JSONLine(d)
}
