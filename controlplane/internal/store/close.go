package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeout"
)

// Stop sets the emergency stop and clears every grant. An error means that it is not stopped.
func (s Store) Stop(why string) (Outcome, error) {
	return s.close(controlplane.SetOf(controlplane.EmergencyStop), controlplane.All, why)
}

// Revoke closes gates and the gates that need them. An error means that one may still be open.
func (s Store) Revoke(gates controlplane.Set, why string) (Outcome, error) {
	return s.close(gates, gates|gates.Dependents(), why)
}

// close counts as done once the named files are closed. The other files hold the grants that go with them.
func (s Store) close(named, files controlplane.Set, why string) (Outcome, error) {
	c, author, isStop := command{Store: s}, s.author(why), named.Has(controlplane.EmergencyStop)
	watchdog := time.AfterFunc(closerPatience, func() { s.stalled(isStop, author) })
	defer watchdog.Stop()
	if err := s.Root.RequireReadable(); err != nil {
		return c.Outcome, err
	}
	// If state/ was moved away, putting it back must not undo this closing.
	if durable.Mkdir(s.Root.Path(layout.State), layout.FolderMode(layout.State)) == nil {
		c.unrecorded(durable.Sync(string(s.Root)))
	}
	stuck, err := c.closeForGood(files, author)
	byMarker := stuck&named != 0
	switch {
	case byMarker && errors.Is(orNeedsRoot(err), layout.ErrNeedsRoot):
		return c.Outcome, layout.ErrNeedsRoot
	case byMarker && !isStop:
		return c.Outcome, fmt.Errorf("%w: %w", ErrStillOpen, err)
	case byMarker:
		if markerErr := leaveMarker(s.Root, author); markerErr != nil {
			return c.Outcome, errors.Join(err, markerErr)
		}
	case isStop && why != "" && !c.Closed.Has(controlplane.EmergencyStop): // a second stop has only its reason to add
		stopped := journal.Closed(controlplane.EmergencyStop)
		c.leaveNote(journal.Closing(author, controlplane.EmergencyStop, stopped, stopped))
	}
	c.Named, c.After = named, s.Root.Reader().State()
	watchdog.Stop()
	if s.OnClosed != nil {
		s.OnClosed(c.Change)
	}

	// The rest is bookkeeping, which may fail.
	c.unrecorded(err)
	c.unrecorded(syncState(s.Root, files))
	c.unrecorded(s.withLock(closerPatience, func() error {
		if !byMarker {
			c.unrecorded(c.settleMarker())
		}
		if _, err := c.catchUp(); err != nil {
			return fmt.Errorf("the audit log was not written or not sealed: %w", err)
		}
		return nil
	}))
	if c.unrecorded(s.tidy()); c.Unrecorded != nil {
		journal.SyncNotes(s.Root)
	}
	return c.Outcome, nil
}

func (o *Outcome) unrecorded(err error) {
	if err != nil && !slices.Contains(o.Unrecorded, err.Error()) {
		o.Unrecorded = append(o.Unrecorded, err.Error())
	}
}

// author says who closes and why. Its reader opens no install, which may hang.
func (s Store) author(why string) audit.Record {
	author := audit.Stamp(s.Actor, controlplane.Reader{}.State().BootID)
	author.Why = text.Cut(cmp.Or(why, "no reason given"), audit.MaxReason)
	return author
}

// stalled runs beside a closing that is stuck, and touches nothing in the install, which may never answer.
func (s Store) stalled(isStop bool, author audit.Record) {
	err := errors.New("the disk does not answer")
	if isStop {
		// The marker is named after the root, and even that may hang.
		err = timeout.After(closerPatience, errors.Join(err, ErrNoMarker), func() error { return leaveMarker(s.Root, author) })
	}
	if s.OnStall != nil {
		s.OnStall(err)
	}
}
