// Package store changes the state. An opening takes turns and is recorded first; a closing
// changes the state first and waits for nothing.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
)

// Why a command was refused, or failed. An error may wrap one of these with its details.
var (
	ErrStopped      = errors.New("the emergency stop is in force")
	ErrNotStopped   = errors.New("the emergency stop is already off")
	ErrNeeds        = errors.New("cannot open without")
	ErrLiftsLimit   = errors.New("this would lift that limit")
	ErrUntrusted    = errors.New("no state file counts")
	ErrStateMissing = errors.New("state/ is missing")
	ErrLongReason   = fmt.Errorf("the reason is too long; shorten it to %d bytes", audit.MaxReason)
	ErrOvertaken    = errors.New("a stop or revoke came while this command was under way, and wins")
	ErrChanged      = errors.New("the state changed while this command was under way; repeat it")
	ErrStillOpen    = errors.New("a state file cannot be changed")
	ErrNoMarker     = errors.New("no stop marker could be left")
)

// Store changes one install in one name.
type Store struct {
	Root  layout.Root
	Actor string // the WHO of its records

	// OnClosed, if set, is called once a closing holds, before it waits for the disk, the lock or the log.
	OnClosed func(status.Change)
	// OnStall, if set, is called from another goroutine when a closing has hung for a second.
	// Its error is nil if the host is stopped all the same, by a marker.
	OnStall func(error)
}

// Outcome is what a command did.
type Outcome struct {
	status.Change
	Outside       controlplane.Set // changes made by hand, recorded now
	Warning       string           // the records are written, but not sealed
	ProjectionErr error            // of an opening, which holds all the same
	Unrecorded    []string         // why a closing, though it holds, is not fully recorded
}

// command is one change under way.
type command struct {
	Store
	Outcome
	ticket  ticket         // an opening's
	unsaved []audit.Record // of closings for which no note could be left
}

// Refresh records what the log lacks, seals it and rewrites the projection.
func (s Store) Refresh() (Outcome, error) {
	c := command{Store: s}
	err := s.withLock(Patience, func() error {
		settleErr := c.settleMarker()
		j, err := c.catchUp()
		c.After = j.State
		return cmp.Or(settleErr, err, audit.Seal(s.Root), s.tidy())
	})
	return c.Outcome, err
}

// Accept records that the log's damage has been looked into, and chains the log anew as it is.
// It returns that damage, and changes nothing if there is none.
func (s Store) Accept(why string) (damage []string, err error) {
	if len(why) > audit.MaxReason {
		return nil, ErrLongReason
	}
	err = s.withLock(Patience, func() (err error) {
		damage, err = journal.Accept(s.Root, s.Actor, why)
		return err
	})
	return damage, err
}

// catchUp brings the log up to date, and returns its journal. The caller holds the lock.
func (c *command) catchUp() (*journal.Journal, error) {
	j := journal.Open(c.Root, c.Actor)
	j.CatchUp(c.unsaved...)
	return j, c.commit(j)
}

func (c *command) commit(j *journal.Journal) error {
	err := j.Commit(audit.Append)
	if c.Warning = cmp.Or(j.Warning, c.Warning); err == nil {
		c.Outside, c.unsaved = c.Outside|j.Outside, nil
	}
	return err
}

// tidy clears up after crashed writers, and rewrites the projection.
func (s Store) tidy() error {
	for _, folder := range []string{layout.State, layout.Status, layout.Audit} {
		durable.Sweep(s.Root.Path(folder), time.Minute)
	}
	return status.WriteProjection(s.Root)
}

// orNeedsRoot names the usual cause of a lack of permission.
func orNeedsRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return layout.ErrNeedsRoot
	}
	return err
}

const (
	closerPatience = time.Second
	// Patience is how long any writer but a closing waits for the lock.
	Patience = 3 * time.Second
)

// TakeLock waits for the writers' turn: flock on state/, which the agent cannot open. Closing the
// file ends the turn. It queues in the kernel, which is fairer than polling but cannot be called
// off, so a turn that comes too late is given back at once.
func TakeLock(root layout.Root, patience time.Duration) (*os.File, error) {
	folder, err := os.OpenFile(root.Path(layout.State), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, orNeedsRoot(err)
	}
	turn := make(chan error, 1)
	go func() { turn <- unix.Flock(int(folder.Fd()), unix.LOCK_EX) }()
	select {
	case err = <-turn:
		if err == nil {
			return folder, nil
		}
		return nil, errors.Join(fmt.Errorf("cannot lock %s: %w", folder.Name(), err), folder.Close())
	case <-time.After(patience):
		go func() { _, _ = <-turn, folder.Close() }()
		return nil, fmt.Errorf("another writer holds the lock on %s, for %v now; lslocks names it", folder.Name(), patience)
	}
}

func (s Store) withLock(patience time.Duration, work func() error) error {
	if err := s.Root.RequireReadable(); err != nil {
		return err
	}
	lock, err := TakeLock(s.Root, patience)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	return work()
}
