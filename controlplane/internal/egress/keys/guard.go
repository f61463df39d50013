package keys

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

const (
	global = controlplane.Set(1 << controlplane.Global)
	// grace is how long a gated request may outlast a closing, or the agent that made it.
	grace = 5 * time.Second
)

// Causes that only keys have.
const (
	causeSent   controlplane.Cause = "sent"
	causeFailed controlplane.Cause = "failed"
)

// guard decides for one API or server, and keeps its gated requests and its on_close in order.
type guard struct {
	root     layout.Root
	kind     activity.Kind
	name     string
	needs    controlplane.Set
	onClose  []closingCall
	file     owed.File
	gates    *permit.Gates
	refusing atomic.Int32 // connections that are being turned away

	mutex     sync.Mutex
	note      owed.Note
	latest    *period
	unsettled int  // periods, the open one included
	over      bool // the run is, so no gated request passes
	left      bool // the run has ended while the gates were open
}

// period is a time during which the gates are open without a break. One on_close follows each.
type period struct {
	open     permit.Period   // ends with a closing
	cut      context.Context // ends when requests in flight have had their time
	cutNow   context.CancelFunc
	inFlight sync.WaitGroup  // the gated requests
	ready    <-chan struct{} // the period before is settled
	settled  chan struct{}
	noted    bool // on disk, so that a crash leaves on_close owed
}

func newGuard(c Config, kind activity.Kind, name string, needs controlplane.Set, onClose []closingCall) (g *guard, err error) {
	g = &guard{root: c.Root, kind: kind, name: name, needs: needs, onClose: onClose}
	if len(onClose) > 0 {
		g.file, g.note, err = owed.Open(c.Root, c.Profile.Name, string(kind), name)
	}
	return g, err
}

func (g *guard) record(what string, allow bool, cause controlplane.Cause, needs controlplane.Set) {
	g.gates.Record(activity.Event{Kind: g.kind, What: g.name + " " + text.Cut(what, 512), Allow: allow, Cause: cause, Needs: needs})
}

// unknown records that a gated request went out, and its answer did not come back.
func (g *guard) unknown(what string) {
	g.record(text.Cut(what, 480)+" (outcome unknown)", true, activity.CauseOutcomeUnknown, g.needs)
}

func (g *guard) withoutKeys(secrets *secrets, what string, answer []byte) []byte {
	answer, found := secrets.hide(answer)
	if found {
		g.record(text.Cut(what, 480)+" (key hidden)", true, activity.CauseKeyHidden, 0)
	}
	return answer
}

// refuse records a denial that no gate would lift.
func (g *guard) refuse(what string, cause controlplane.Cause, reason string) gateclient.Verdict {
	g.record(what, false, cause, 0)
	return gateclient.Verdict{Cause: cause, Reason: reason}
}

// admit decides afresh, after the agent's bytes have been read. A gated request first waits for
// any on_close that is due. It is then in flight, and the caller ends that with inFlight.Done.
func (g *guard) admit(ctx context.Context, what string, gated bool) (*period, gateclient.Verdict) {
	if !gated {
		return nil, g.decided(what, g.gates.Check(global), global)
	}
	for ctx.Err() == nil {
		g.mutex.Lock()
		p, over := g.current(), g.over
		noted := p != nil && p.noted
		admitted := noted && isClosed(p.ready)
		if admitted {
			p.inFlight.Add(1)
		}
		g.mutex.Unlock()
		if admitted {
			return p, g.decided(what, controlplane.Decision{Allow: true, Cause: controlplane.CauseGranted}, g.needs)
		}
		switch decision := g.gates.Check(g.needs); {
		case !decision.Allow:
			return nil, g.decided(what, decision, g.needs)
		case over:
			return nil, g.refuse(what, causeFailed, "the run is over")
		case p != nil && !noted:
			return nil, g.refuse(what, causeFailed, "the host cannot note on its disk that on_close will be due")
		case p != nil:
			select {
			case <-p.ready:
			case <-p.open.Done():
			case <-ctx.Done():
			}
		}
	}
	return nil, g.refuse(what, causeFailed, "the agent gave up waiting for on_close")
}

func (g *guard) decided(what string, decision controlplane.Decision, needs controlplane.Set) gateclient.Verdict {
	g.record(what, decision.Allow, decision.Cause, needs)
	return gateclient.VerdictOf(decision)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// current is the period that the gates are in now, or nil. The caller holds the mutex.
func (g *guard) current() *period {
	if g.over {
		return nil
	}
	open := g.gates.Begin(g.needs) // a fresh decision, which ends the period before, if a closing has gone unseen
	if open.Err() != nil {
		return nil
	}
	if g.latest == nil || g.latest.open.Err() != nil {
		g.begin(open)
		g.note.Open = owed.Now(g.root, g.needs)
	}
	if !g.latest.noted {
		g.latest.noted = g.save() == nil
	}
	return g.latest
}

func (g *guard) look() (p *period, over bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.current(), g.over
}

// follow notices each opening, until the run is over.
func (g *guard) follow(watcher *watch.Watcher) {
	defer watcher.Close()
	for p, over := g.look(); !over; p, over = g.look() {
		if p != nil {
			<-p.open.Done()
		} else {
			watcher.Wait(new(controlplane.State)) // an expiry opens nothing
		}
	}
}
