package screen

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
)

// summaryRows leaves room on a screen of 24 lines for the first line, the last and a prompt.
const summaryRows = 21

// tally is what one agent did, or what it was refused, most frequent first.
type tally struct {
	events []activity.Event
	count  int64
}

type agentTally struct {
	name         string
	did, refused tally
}

// Summary fits folded events, which come most frequent first, on one screen.
func Summary(folded []activity.Event) string {
	var agents []*agentTally
	byName, changes, gaps, since := map[string]*agentTally{}, int64(0), int64(0), time.Now()
	for _, e := range folded {
		if e.When.Before(since) {
			since = e.When
		}
		switch {
		case e.Cause == activity.CauseGap:
			gaps++
		case e.Kind == activity.Gate:
			changes += e.Count
		default:
			if byName[e.Agent] == nil {
				byName[e.Agent] = &agentTally{name: e.Agent}
				agents = append(agents, byName[e.Agent])
			}
			t := &byName[e.Agent].refused
			if e.Allow {
				t = &byName[e.Agent].did
			}
			if t.events = append(t.events, e); e.Cause != activity.CauseKeyHidden && e.Cause != activity.CauseOutcomeUnknown {
				t.count += e.Count
			}
		}
	}
	var out strings.Builder
	fmt.Fprintf(&out, "Since %s; changes of gates and rules: %d", since.Local().Format(time.RFC3339), changes)
	if gaps > 0 {
		out.WriteString("; the record has gaps")
	}
	slices.SortStableFunc(agents, func(a, b *agentTally) int { return int(b.did.count + b.refused.count - a.did.count - a.refused.count) })
	shown := agents[:min(len(agents), summaryRows)]
	for _, agent := range shown {
		agent.write(&out, summaryRows/len(shown)-1)
	}
	if len(shown) < len(agents) {
		fmt.Fprintf(&out, "\nand %d more agents; pick one with --agent", len(agents)-len(shown))
	}
	return out.String() + "\n"
}

// write shares the rows between the two lists. The heading tells how much is left out.
func (a *agentTally) write(out *strings.Builder, rows int) {
	did := min(len(a.did.events), max(rows/2, rows-len(a.refused.events)))
	fmt.Fprintf(out, "\n%s: did %d (%d different), was refused %d (%d different)",
		clip(a.name, 24), a.did.count, len(a.did.events), a.refused.count, len(a.refused.events))
	for _, e := range slices.Concat(a.did.events[:did], a.refused.events[:min(len(a.refused.events), rows-did)]) {
		word := "refused"
		if e.Allow {
			word = "did"
		}
		fmt.Fprintf(out, "\n  %-7s %9d  %-4s %s", word, e.Count, e.Kind, clip(withCause(e), 53))
	}
}
