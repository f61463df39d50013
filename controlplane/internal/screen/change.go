package screen

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// sameEndMS is how far apart two ends may be and still be one to a person, as with the same --until twice.
const sameEndMS = 1000

// Closed says what a command closed.
func Closed(change status.Change) (out string) {
	for g := range controlplane.Positive.Gates {
		if change.Closed.Has(g) {
			out += "closed   " + g.String() + "\n"
		} else if change.Cleared.Has(g) && (!change.Named.Has(g) || !change.After.Open().Has(g)) {
			out += "cleared  " + g.String() + ", an old grant\n"
		}
	}
	return out
}

// Granted says what a grant did to the gates that it named, and what that means for those that need them.
func Granted(change status.Change, style Style) (out string) {
	before, after := change.Before, change.After
	for g := range (change.Named & controlplane.Positive).Gates {
		switch {
		case !before.Open().Has(g):
			out += style.good("opened") + "   "
		case Shortened(change).Has(g):
			out += style.strong("shortened") + " "
		default:
			out += style.good("renewed") + "  "
		}
		if out += g.String() + " " + duration(after, g); change.AskedEndMS-after.EndsMS(g) >= sameEndMS {
			out += ", capped at the time left for the gates that it needs"
		}
		out += "\n"
	}
	for g := range (change.Named.Dependents() & before.Open() & after.Open() &^ change.Named).Gates {
		if Shortened(change).Has(g) {
			out += fmt.Sprintf("%s %s %s, since it needs %s\n", style.strong("shortened"), g, duration(after, g), g.Needs()&Shortened(change))
		} else if after.EndsMS(g) != controlplane.NoExpiry && change.Named&g.Needs()&^Shortened(change) != 0 {
			out += fmt.Sprintf("kept     %s %s; name it to extend it\n", g, duration(after, g))
		}
	}
	return out
}

// Shortened are the gates that now end sooner than they did.
func Shortened(change status.Change) (gates controlplane.Set) {
	for g := range (change.Before.Open() & change.After.Open()).Gates {
		if change.Before.EndsMS(g)-change.After.EndsMS(g) >= sameEndMS {
			gates |= controlplane.SetOf(g)
		}
	}
	return gates
}

func duration(state *controlplane.State, g controlplane.Gate) string {
	left, limited := status.Left(state, controlplane.SetOf(g))
	if !limited {
		return "until reboot"
	}
	end, form := time.Now().Add(left).Round(time.Second), "15:04 MST"
	if end.Format(time.DateOnly) != time.Now().Format(time.DateOnly) {
		form = time.DateOnly + " " + form
	}
	return "for " + clock.Span(left.Milliseconds()) + " (until " + end.Format(form) + ")"
}

// EndingSooner names the agents that a shorter grant will end.
func EndingSooner(change status.Change, agents []runs.Run) (out string) {
	for _, agent := range agents {
		gates, _ := controlplane.ParseSet(agent.Gates)
		needs := slices.Collect((gates | controlplane.SetOf(controlplane.Global)).Gates)
		first := slices.MinFunc(needs, func(a, b controlplane.Gate) int { return cmp.Compare(change.After.EndsMS(a), change.After.EndsMS(b)) })
		if Shortened(change).Has(first) {
			out += fmt.Sprintf("the agent %s will end with %s\n", text.Line(agent.Name), first)
		}
	}
	return out
}

// Ended names the agents that a stop has ended.
func Ended(agents []runs.Run) (out string) {
	for _, agent := range agents {
		out += "ended    the agent " + text.Line(agent.Name) + "\n"
	}
	return out
}
