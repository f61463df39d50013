package timeline

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
)

// settled moves each change of a gate to a place in its second that fits the decisions around it.
// The audit log has whole seconds, so an agent would otherwise seem to act after a stop.
func settled(events iter.Seq[activity.Event]) iter.Seq[activity.Event] {
	return func(yield func(activity.Event) bool) {
		var second []activity.Event
		flush := func() bool {
			all := !slices.ContainsFunc(settle(second), func(e activity.Event) bool { return !yield(e) })
			second = second[:0]
			return all
		}
		for e := range events {
			if len(second) > 0 && second[0].When.Unix() != e.When.Unix() && !flush() {
				return
			}
			second = append(second, e)
		}
		flush()
	}
}

func settle(second []activity.Event) (placed []activity.Event) {
	isChange := func(e activity.Event) bool { return e.Kind == activity.Gate && e.When.Nanosecond() == 0 }
	rest := slices.DeleteFunc(slices.Clone(second), isChange)
	for i, change := range second {
		if !isChange(change) {
			continue
		}
		before := countBefore(change, second[i+1:], rest)
		if placed, rest = append(placed, rest[:before]...), rest[before:]; len(placed) > 0 {
			change.When = placed[len(placed)-1].When
		}
		placed = append(placed, change)
	}
	return append(placed, rest...)
}

// countBefore is how many events must have come before a change: up to the last that found the
// gate as it had been, unless a later change of this second accounts for that one.
func countBefore(change activity.Event, later, events []activity.Event) (count int) {
	for i, e := range events {
		if open, known := shows(e, change.Needs); known && open == change.Allow {
			return count
		} else if known {
			count = i + 1
		}
	}
	if count > 0 && slices.ContainsFunc(later, func(other activity.Event) bool {
		open, known := shows(events[count-1], other.Needs)
		return other.Kind == activity.Gate && known && open == other.Allow && other.Allow != change.Allow
	}) {
		return 0
	}
	return count
}

// shows tells whether a decision found a gate open. The emergency stop is open while it is off.
func shows(e activity.Event, gate controlplane.Set) (open, known bool) {
	byGate := e.Cause == controlplane.CauseOff || e.Cause == controlplane.CauseParentOff || e.Cause == controlplane.CauseExpired
	switch needs := e.Needs | e.Needs.Needs() | controlplane.SetOf(controlplane.Global); {
	case gate == 0 || e.Kind == activity.Gate || e.Cause == activity.CauseGap:
		return false, false
	case e.Cause == controlplane.CauseEmergency:
		return false, true
	case gate.Has(controlplane.EmergencyStop):
		return true, e.Allow || byGate
	default:
		return e.Allow, needs&gate != 0 && (e.Allow || byGate)
	}
}

// Fold adds up equal events, and puts the most frequent first. Each keeps its earliest time.
func Fold(events iter.Seq[activity.Event]) (folded []activity.Event) {
	index := map[activity.Event]int{}
	for e := range events {
		key := e
		key.When, key.Count = time.Time{}, 0
		if at, seen := index[key]; seen {
			folded[at].Count += e.Count
		} else {
			index[key], folded = len(folded), append(folded, e)
		}
	}
	slices.SortStableFunc(folded, func(a, b activity.Event) int { return cmp.Compare(b.Count, a.Count) })
	return folded
}
