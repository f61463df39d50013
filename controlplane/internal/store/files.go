package store

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// closeForGood closes files, cancels the openers that could undo that, and closes what such an opener
// has changed in between. It returns the files that may still be open, with the first reason.
func (c *command) closeForGood(gates controlplane.Set, author audit.Record) (stuck controlplane.Set, err error) {
	_, _ = c.closeOnce(gates, author)
	cancelErr := c.cancelTickets(gates)
	if cancelErr != nil {
		cancelErr = c.cancelTickets(gates) // like the writing, it gets a second try
	}
	if stuck, err = c.closeOnce(gates, author); cancelErr != nil {
		return gates, cancelErr
	}
	return stuck, err
}

// closeOnce waits for no lock and no disk, and leaves notes of what it found.
func (c *command) closeOnce(gates controlplane.Set, author audit.Record) (stuck controlplane.Set, err error) {
	state := journal.ReadState(c.Root)
	c.Before = cmp.Or(c.Before, state)
	gates &= notClosed(state)
	readable := journal.FolderProblem(state) == ""
	note := swapNote{root: c.Root}
	if gates != 0 && readable {
		note.begin(author)
	}
	var forced []audit.Record
	var changed, swapped controlplane.Set
	for _, g := range journal.ClosingOrder(gates) {
		found := state.Files[g]
		if note.swap(g) {
			swapped |= controlplane.SetOf(g)
		} else if left, failure := forceClosed(c.Root, g); failure == nil {
			record := journal.Closing(author, g, found, left)
			if !readable {
				record.Old = audit.NoValue
			}
			forced, changed = append(forced, record), changed|controlplane.SetOf(g)
		} else if found.Fault != controlplane.CauseMissing && found.Fault != controlplane.CauseMalformed {
			stuck, err = stuck|controlplane.SetOf(g), cmp.Or(err, failure)
		}
	}
	changed |= note.end(swapped)
	c.leaveNote(forced...)
	for g := range changed.Gates {
		if g == controlplane.EmergencyStop || state.Open().Has(g) {
			c.Closed |= controlplane.SetOf(g)
		} else if state.Files[g].Raw == controlplane.On {
			c.Cleared |= controlplane.SetOf(g)
		}
	}
	return stuck, err
}

// notClosed includes broken files: a grant may hide behind a wrong mode, and come back with its repair.
func notClosed(state *controlplane.State) (gates controlplane.Set) {
	for g := range controlplane.All.Gates {
		if state.Files[g].Raw != journal.Closed(g).Raw {
			gates |= controlplane.SetOf(g)
		}
	}
	return gates
}

// forceClosed falls back on removing and then on emptying the file, since unknown is off.
func forceClosed(root layout.Root, g controlplane.Gate) (left controlplane.File, err error) {
	path := root.Path(layout.StateFile(g))
	if err = writeClosed(path, g); err == nil {
		return journal.Closed(g), nil
	}
	if os.Remove(path) == nil {
		if writeClosed(path, g) == nil { // on a full disk there may be room now
			return journal.Closed(g), nil
		}
		return controlplane.File{Fault: controlplane.CauseMissing}, nil
	}
	if info, statErr := os.Lstat(path); statErr == nil && !info.Mode().IsRegular() {
		return controlplane.File{Fault: controlplane.CauseUntrusted}, nil // no reader takes it
	}
	if file, openErr := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); openErr == nil {
		_ = file.Close()
		return controlplane.File{Fault: controlplane.CauseMalformed}, nil
	}
	return left, err
}

func writeClosed(path string, g controlplane.Gate) error {
	return durable.ReplaceUnsynced(path, journal.Closed(g).Bytes(), layout.FileMode(layout.State))
}

// syncState makes what was written to these files survive a power cut.
func syncState(root layout.Root, gates controlplane.Set) (err error) {
	var paths []string
	for g := range gates.Gates {
		path := root.Path(layout.StateFile(g))
		if info, statErr := os.Lstat(path); statErr == nil && info.Mode().IsRegular() {
			paths = append(paths, path)
		} else if !errors.Is(statErr, os.ErrNotExist) {
			err = cmp.Or(err, statErr)
		}
	}
	return cmp.Or(err, durable.Sync(append(paths, root.Path(layout.State))...))
}
