// Package permit asks the gates about a confined agent's actions, and records the answers.
package permit

import (
	"context"
	"sync"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// Gates is safe for concurrent use.
type Gates struct {
	// Record takes an event without waiting, and fills in the agent's name.
	Record func(activity.Event)

	root     layout.Root
	reader   *controlplane.FastReader
	closings watch.Counter
	mutex    sync.Mutex
	periods  map[controlplane.Set]Period
}

// Period is a time during which a set of gates has been open without a break. Its context ends soon after it does.
type Period struct {
	context.Context
	Needs controlplane.Set

	gates    *Gates
	end      context.CancelFunc
	closings uint64
}

// New decides from an install.
func New(root layout.Root, record func(activity.Event)) *Gates {
	return &Gates{
		Record: record, root: root, reader: controlplane.NewFastReader(string(root)),
		closings: watch.Counter{Path: root.Path(layout.Closings)}, periods: map[controlplane.Set]Period{},
	}
}

// Watcher beats only once a second, since no action relies on it: each gets a decision of its own.
func (g *Gates) Watcher() *watch.Watcher { return watch.NewEvery(g.root, time.Second) }

// follow runs from the first period on, for the rest of the process's life.
func (g *Gates) follow() {
	for watcher := g.Watcher(); ; {
		watcher.Wait(g.endPeriods())
	}
}

// Check is a fresh decision. Every action needs global too.
func (g *Gates) Check(needs controlplane.Set) controlplane.Decision {
	awake.Request()
	return g.reader.CheckSet(needs | controlplane.SetOf(controlplane.Global))
}

// Begin returns the present period of these gates, which has ended already if one is closed.
func (g *Gates) Begin(needs controlplane.Set) Period {
	needs |= controlplane.SetOf(controlplane.Global)
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if len(g.periods) == 0 {
		go g.follow()
	}
	current, found := g.periods[needs]
	if found && current.Err() == nil && current.Check().Allow {
		return current
	}
	// The same count before and after the decision: a grant in between is no closing, and hides none.
	for closings := g.closings.Read().Of(needs); ; {
		current = Period{Needs: needs, gates: g, closings: closings}
		open := g.Check(needs).Allow
		if closings = g.closings.Read().Of(needs); closings == current.closings {
			current.Context, current.end = context.WithCancel(context.Background())
			if g.periods[needs] = current; !open {
				current.end()
			}
			return current
		}
	}
}

// Check is a fresh decision that also refuses if a gate has closed and opened again since Begin.
func (p Period) Check() controlplane.Decision {
	decision := p.gates.Check(p.Needs)
	if decision.Allow && (p.Err() != nil || p.gates.closings.Read().Of(p.Needs) != p.closings) {
		decision = controlplane.Decision{Cause: controlplane.CauseOff, Detail: "a gate was closed meanwhile"}
	}
	if !decision.Allow {
		p.end()
	}
	return decision
}

func (g *Gates) endPeriods() *controlplane.State {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	state, closings := g.reader.State(), g.closings.Read()
	for needs, p := range g.periods {
		if !state.Decide(needs).Allow || closings.Of(needs) != p.closings {
			p.end()
		}
	}
	return state
}
