package store

import (
	"errors"
	"fmt"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
)

// Request asks for gates to be opened.
type Request struct {
	Gates       controlplane.Set
	Why         string
	For         time.Duration // 0 if no limit was asked for
	UntilReboot bool          // a running limit may be lifted
}

// plan is what an opening would write, given one reading of the state.
type plan struct {
	files  [controlplane.EmergencyStop + 1]controlplane.File // for each gate that is named or limited
	limits controlplane.Set                                  // unnamed grants whose end is written into their own file
	clears controlplane.Set                                  // old grants that must not come back
}

// Grant opens or extends the named gates and no others. On an error it has opened none.
func (s Store) Grant(request Request) (Outcome, error) {
	if request.Gates == 0 || request.Gates&^controlplane.Positive != 0 {
		return Outcome{}, errors.New("only positive gates can be granted")
	}
	return s.open("grant", request)
}

// Resume clears every grant and then lifts the emergency stop, so it opens no gate.
func (s Store) Resume(why string) (Outcome, error) {
	return s.open("resume", Request{Gates: controlplane.SetOf(controlplane.EmergencyStop), Why: why})
}

func (o *opening) plan(state *controlplane.State) (p plan, err error) {
	open, isResume := state.Open(), o.Named.Has(controlplane.EmergencyStop)
	switch lacking, fleetErr := o.Named.Needs()&^o.Named&^open, fleetnote.Check(o.Root); {
	case journal.FolderProblem(state) != "":
		return p, fmt.Errorf("%w: %s", ErrUntrusted, journal.FolderProblem(state))
	case fleetErr != nil:
		return p, fleetErr
	case isResume && !state.Stopped():
		return p, ErrNotStopped
	case isResume:
		p.files[controlplane.EmergencyStop].Raw, p.clears = controlplane.Off, notClosed(state)&controlplane.Positive
		return p, nil
	case state.Cause(controlplane.EmergencyStop) == controlplane.CauseOn:
		return p, ErrStopped
	case state.Stopped():
		return p, fmt.Errorf("%w: %s", ErrStopped, state.Detail(controlplane.EmergencyStop))
	case state.BootID == controlplane.BootID{}:
		return p, errors.New(controlplane.CauseNoBootID.Meaning() + "; mount /proc")
	case lacking != 0:
		return p, fmt.Errorf("%s %w %s", o.Named&lacking.Dependents(), ErrNeeds, lacking)
	}

	next := *state
	for g := range o.Named.Gates {
		next.Files[g] = controlplane.File{Raw: controlplane.On, BootID: state.BootID, ExpiresMS: o.AskedEndMS}
		next.Files[g].ExpiresMS = next.EndsMS(g) // no later than the gates that it needs
		if open.Has(g) && next.EndsMS(g) > state.EndsMS(g) && o.For == 0 && !o.UntilReboot {
			return p, fmt.Errorf("%s has %s left, and %w", g, clock.Span(state.EndsMS(g)-state.UptimeMS), ErrLiftsLimit)
		}
	}
	// A grant that ends with a gate that it needs must not be extended with it, now or later.
	for g := range (o.Named.Dependents() & open &^ o.Named).Gates {
		if limit := min(state.EndsMS(g), next.EndsMS(g)); limit < next.Files[g].ExpiresMS {
			next.Files[g].ExpiresMS, p.limits = limit, p.limits|controlplane.SetOf(g)
		}
	}
	opens := o.Named &^ open
	p.files, p.clears = next.Files, (opens|opens.Dependents())&notClosed(state)
	return p, nil
}
