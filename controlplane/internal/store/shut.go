package store

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Closed is a state file's closed value, which is also the one that a fresh install gives it.
func Closed(g controlplane.Gate) controlplane.File {
	if g == controlplane.EmergencyStop {
		return controlplane.File{Raw: controlplane.On}
	}
	return controlplane.File{Raw: controlplane.Off}
}

// keepsClosed reports whether a file's content, once read, opens nothing.
func keepsClosed(g controlplane.Gate, file controlplane.File) bool {
	return file.Raw == Closed(g).Raw || file.Fault == controlplane.CauseMissing || file.Fault == controlplane.CauseMalformed
}

// shut closes files for good, without waiting for a lock or the disk: it writes them, cancels
// the openers that could undo that, and writes what such an opener changed in between. It
// returns the files that may still be open, with the first reason.
func shut(root layout.Root, gates controlplane.Set, own ticket) (stuck controlplane.Set, err error) {
	_, _ = writeClosed(root, gates)
	cancelErr := cancelTickets(root, gates, own)
	if cancelErr != nil {
		cancelErr = cancelTickets(root, gates, own) // like the writing, it gets a second try
	}
	if stuck, err = writeClosed(root, gates); cancelErr != nil {
		return gates, cancelErr
	}
	return stuck, err
}

// writeClosed keeps the reader's order: the emergency stop, then needed gates, then dependents.
func writeClosed(root layout.Root, gates controlplane.Set) (stuck controlplane.Set, err error) {
	state := root.Reader().State()
	for _, part := range []controlplane.Set{gates &^ controlplane.Positive, gates & controlplane.Positive} {
		for g := range part.Gates {
			if state.Files[g].Raw == Closed(g).Raw {
				continue
			}
			if failure := forceClosed(root, g); failure != nil && !keepsClosed(g, state.Files[g]) {
				stuck, err = stuck|controlplane.SetOf(g), cmp.Or(err, failure)
			}
		}
	}
	return stuck, err
}

// forceClosed falls back on removing and then on emptying the file, since unknown is off.
func forceClosed(root layout.Root, g controlplane.Gate) error {
	path := root.Path(layout.StateFile(g))
	replace := func() error { return durable.ReplaceUnsynced(path, Closed(g).Bytes(), layout.FileMode(layout.State)) }
	err := replace()
	if err == nil {
		return nil
	}
	if os.Remove(path) == nil {
		_ = replace() // on a full disk there may be room now
		return nil
	}
	if info, statErr := os.Lstat(path); statErr == nil && !info.Mode().IsRegular() {
		return nil // no reader takes it
	}
	if file, openErr := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); openErr == nil {
		_ = file.Close()
		return nil
	}
	return err
}

// syncState makes what was written to these files survive a power cut.
func syncState(root layout.Root, gates controlplane.Set) (err error) {
	for g := range gates.Gates {
		path := root.Path(layout.StateFile(g))
		if info, statErr := os.Lstat(path); statErr == nil && info.Mode().IsRegular() {
			err = cmp.Or(err, durable.Sync(path))
		} else if !errors.Is(statErr, os.ErrNotExist) {
			err = cmp.Or(err, statErr)
		}
	}
	return cmp.Or(err, durable.Sync(root.Path(layout.State)))
}
