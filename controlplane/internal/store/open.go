package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// opening is the procedure that grant and resume share.
type opening struct {
	command
	Request
	verb     string
	began    time.Duration
	staged   plan
	recorded []audit.Record
	placed   controlplane.Set // what has been renamed into place
}

func (s Store) open(verb string, request Request) (_ Outcome, err error) {
	if len(request.Why) > audit.MaxReason {
		return Outcome{}, ErrLongReason
	}
	o := opening{Request: request, verb: verb, began: controlplane.Uptime()}
	if o.Store, o.Named, o.AskedEndMS = s, request.Gates, controlplane.NoExpiry; request.For != 0 {
		o.AskedEndMS = (o.began + request.For).Milliseconds()
	}
	o.ticket, err = newTicket(s.Root, o.Named|o.Named.Dependents()) // before anything is read: from here on a closing wins
	defer func() { _ = o.ticket.discard() }()
	if err = cmp.Or(s.Root.RequireReadable(), err); err == nil {
		err = o.stageAndOpen()
	}
	return o.Outcome, orNeedsRoot(err)
}

func (o *opening) writes() controlplane.Set { return o.Named | o.staged.limits }

func (o *opening) stageAndOpen() (refusal error) {
	o.Before = o.Root.Reader().State()
	if o.staged, refusal = o.plan(o.Before); refusal != nil {
		if o.Before.Marker != "" {
			_, _ = o.Refresh() // any writer puts a waiting stop on disk
		}
		return refusal
	}
	for g := range o.writes().Gates {
		if err := o.ticket.stage(g, o.staged.files[g]); err != nil {
			return err
		}
	}
	return o.withLock(Patience, func() error { return o.finish(o.openLocked()) })
}

func (o *opening) openLocked() (err error) {
	if err := o.settleMarker(); err != nil {
		return err
	}
	o.Before = o.Root.Reader().State()
	if o.staged.clears, err = o.recheck(o.Before); err != nil {
		return err
	}
	if err := o.clear(o.staged.clears, "old grant cleared by "+o.verb+": "+o.Why); err != nil {
		return err
	}
	if err := o.record(); err != nil {
		return fmt.Errorf("nothing opens without a record: %w", err)
	}
	return o.apply()
}

// recheck refuses what was staged if the state has moved against it. It returns the old grants that are still on disk.
func (o *opening) recheck(state *controlplane.State) (clears controlplane.Set, err error) {
	now, err := o.plan(state)
	if err = cmp.Or(o.ticket.check(), err); err != nil || now.limits != o.staged.limits {
		return 0, cmp.Or(err, ErrChanged)
	}
	for g := range o.writes().Gates {
		if ends := o.staged.files[g].ExpiresMS; g != controlplane.EmergencyStop && (now.files[g].ExpiresMS < ends || ends <= state.UptimeMS) {
			return 0, fmt.Errorf("the time limit for %s changed or ran out: %w", g, ErrChanged)
		}
		if state.Files[g] != o.Before.Files[g] || state.Open().Has(g) != o.Before.Open().Has(g) {
			return 0, ErrChanged
		}
	}
	return now.clears, nil
}

// clear needs no record first, since it is a closing.
func (o *opening) clear(gates controlplane.Set, why string) error {
	if gates == 0 {
		return nil
	}
	_, err := o.closeOnce(gates, o.author(why))
	return cmp.Or(err, syncState(o.Root, gates))
}

// record logs what the log lacks, and then the opening.
func (o *opening) record() error {
	j, err := o.catchUp()
	if o.Before = j.State; err != nil {
		return err
	}
	for g := range o.Named.Gates {
		j.Change(g, o.staged.files[g], o.Why)
	}
	for g := range o.staged.limits.Gates {
		j.Change(g, o.staged.files[g], "limited by the grant of "+o.Named.String()+": "+o.Why)
	}
	o.recorded = j.Pending()
	return o.commit(j)
}

// apply runs once the record is on disk.
func (o *opening) apply() error {
	if o.Named.Has(controlplane.EmergencyStop) {
		if err := errors.Join(o.cancelTickets(controlplane.Positive), liftMarker(o.Root, o.began)); err != nil {
			return err
		}
	}
	if err := countClosings(o.Root, o.Named&^o.Before.Open()); err != nil {
		return err
	}
	// The disk was slow, and a gate may have expired or been edited by hand meanwhile.
	if clears, err := o.recheck(o.Root.Reader().State()); err != nil || clears&^o.staged.clears != 0 {
		return cmp.Or(err, ErrChanged)
	}
	for _, part := range []controlplane.Set{o.staged.limits, o.Named} {
		for g := range part.Gates {
			if err := o.ticket.redeem(o.Root, g); err != nil {
				return err
			}
			o.placed |= controlplane.SetOf(g)
		}
		if part != 0 {
			if err := syncState(o.Root, 0); err != nil {
				return err
			}
		}
	}
	o.After = o.Root.Reader().State()
	for g := range o.Named.Gates {
		if o.After.Stopped() || g != controlplane.EmergencyStop && !o.After.Open().Has(g) {
			return fmt.Errorf("it closed again at once: %s", o.After.Detail(g))
		}
	}
	return nil
}

// countClosings comes before these gates open, so that a follower that slept through their
// closing still sees it. No follower outlives a power cut, so the file is not synced.
func countClosings(root layout.Root, gates controlplane.Set) error {
	if gates == 0 {
		return nil
	}
	content, err := os.ReadFile(root.Path(layout.Closings))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err // starting again from zero could repeat a count
	}
	counts := watch.ParseClosings(content)
	for g := range gates.Gates {
		counts[g]++
	}
	return durable.ReplaceUnsynced(root.Path(layout.Closings), counts.Bytes(), layout.FileMode(layout.Closings))
}

// finish closes what a failed opening has opened or renewed, so that a failure means no: putting
// an earlier grant back could undo a closing. Then it makes the log say what the files hold.
func (o *opening) finish(failure error) error {
	why := fmt.Sprint(o.verb, " failed: ", failure)
	if failure != nil {
		failure = errors.Join(failure, o.clear(o.placed&o.Named, why))
		if renewed := o.placed & o.Named & o.Before.Open(); renewed != 0 {
			failure = fmt.Errorf("%w\nTo be safe, this has closed %s", failure, renewed)
		}
	}
	j := journal.Open(o.Root, o.Actor)
	for g := range o.writes().Gates {
		if o.placed.Has(g) {
			j.Replaced(g, o.Before.Files[g])
		} else if slices.Contains(o.recorded, j.Last(g)) {
			j.Change(g, o.Before.Files[g], why)
		}
	}
	j.CatchUp(o.unsaved...)
	_ = o.commit(j) // failing that, the next writer finds the difference
	o.ProjectionErr = o.tidy()
	return failure
}
