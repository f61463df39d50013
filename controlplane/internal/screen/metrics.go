package screen

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// metrics is a status on its way to Prometheus's text format.
type metrics struct {
	status.Status
	out strings.Builder
}

// Metrics is the status for Prometheus.
func Metrics(s status.Status) string {
	m := &metrics{Status: s}
	m.gates()
	m.limits()
	m.agents()
	m.owed()
	m.fleet()
	m.gauge("problems", "How many problems status lists. With any, other metrics may be missing.")(float64(len(s.Problems())))
	m.gauge("generated_timestamp_seconds", "When these metrics were read.")(seconds(m.At))
	sample := m.gauge("stale_after_timestamp_seconds", "When an expiry makes these metrics wrong.")
	if left, limited := status.Left(&m.State, controlplane.Positive); limited {
		sample(seconds(m.At.Add(left)))
	}
	return m.out.String()
}

// LogMetric is apart from the others, since only a reading of the whole log can tell it.
func LogMetric(verifies bool) string {
	var m metrics
	m.gauge("audit_log_verifies", "Whether the audit log matches its head.")(one(verifies))
	return m.out.String()
}

// gauge starts a family, and returns what adds a sample to it. Labels are names and values in turn.
func (m *metrics) gauge(name, help string) func(value float64, labels ...string) {
	fmt.Fprintf(&m.out, "# HELP control_plane_%s %s\n# TYPE control_plane_%[1]s gauge\n", name, help)
	return func(value float64, labels ...string) {
		var pairs []string
		for pair := range slices.Chunk(labels, 2) {
			pairs = append(pairs, pair[0]+`="`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text.Line(pair[1]))+`"`)
		}
		fmt.Fprintf(&m.out, "control_plane_%s%s %.14g\n", name, strings.TrimSuffix("{"+strings.Join(pairs, ",")+"}", "{}"), value)
	}
}

func one(yes bool) float64 { return map[bool]float64{true: 1}[yes] }

func seconds(when time.Time) float64 { return float64(when.UnixMilli()) / 1000 }

func (m *metrics) gates() {
	m.gauge("emergency_stop", "Whether the emergency stop is in force.")(one(m.State.Stopped()))
	sample := m.gauge("gate_open", "Whether the gate is open.")
	for g := range controlplane.Positive.Gates {
		sample(one(m.State.Open().Has(g)), "gate", g.File())
	}
	sample = m.gauge("gate_cause", "Why the state file has its effective value.")
	for g := range controlplane.All.Gates {
		sample(1, "gate", g.File(), "cause", string(m.State.Cause(g)))
	}
}

func (m *metrics) limits() {
	each := func(sample func(float64, ...string), value func(left time.Duration) float64) {
		for g := range controlplane.Positive.Gates {
			if left, limited := status.Left(&m.State, controlplane.SetOf(g)); limited {
				sample(value(left), "gate", g.File())
			}
		}
	}
	each(m.gauge("grant_remaining_seconds", "Time until an open gate with a limit closes."), time.Duration.Seconds)
	each(m.gauge("grant_end_timestamp_seconds", "When an open gate with a limit closes."), func(left time.Duration) float64 { return seconds(m.At.Add(left)) })
}

func (m *metrics) agents() {
	sample := m.gauge("agents_running", "How many agents run under control-gate run.")
	counts := map[bool]float64{}
	for _, agent := range m.Agents {
		counts[agent.Confined]++
	}
	if m.AgentsErr == nil {
		sample(counts[true], "confined", "true")
		sample(counts[false], "confined", "false")
	}
}

func (m *metrics) owed() {
	count := func(name, help string, counts func(owed.Debt) bool) {
		sample, totals := m.gauge(name, help), map[[3]string]float64{}
		for _, debt := range m.Owed {
			totals[[3]string{debt.Profile, debt.Kind, debt.Name}] += one(counts(debt))
		}
		for key, total := range totals {
			sample(total, "agent", key[0], "kind", key[1], "name", key[2])
		}
	}
	count("on_close_owed", "An on_close that is due, and that no run is sending.", func(d owed.Debt) bool { return !d.Sending })
	count("on_close_failed", "An on_close that was given up.", func(d owed.Debt) bool { return d.Failure != "" })
}

func (m *metrics) fleet() {
	if !m.Fleet.Joined {
		return
	}
	m.gauge("fleet_linked", "Whether it was proved, within the silence, that a fleet stop would arrive.")(one(m.Fleet.Up))
	m.gauge("fleet_stop", "Whether a fleet stop stands, as last heard.")(one(m.Fleet.Stop != nil))
	if sample := m.gauge("fleet_proof_timestamp_seconds", "When that was last proved."); m.Fleet.Age > 0 {
		sample(seconds(m.At.Add(-m.Fleet.Age)))
	}
}
