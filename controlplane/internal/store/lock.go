// Package store changes the state. An opening takes turns and is recorded first; a closing
// changes the state first and waits for nothing.
package store

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

const (
	closerPatience = time.Second
	// Patience is how long any writer but a closing waits for the lock.
	Patience = 3 * time.Second
)

// Lock is the writers' turn: flock on state/, which the agent cannot open.
type Lock struct{ folder *os.File }

// TakeLock waits for the writers' turn, for at most the given time.
func TakeLock(root layout.Root, patience time.Duration) (*Lock, error) {
	folder, err := openStateFolder(root)
	if err != nil {
		return nil, err
	}
	lock := &Lock{folder}
	if err = unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) && patience > 0 {
		return lock.await(patience)
	}
	return lock.unless(err)
}

// await queues in the kernel, which is fairer than polling but cannot be called off: a turn
// that comes too late is given back at once.
func (l *Lock) await(patience time.Duration) (*Lock, error) {
	turn, gaveUp := make(chan error), make(chan struct{})
	go func() {
		select {
		case turn <- unix.Flock(int(l.folder.Fd()), unix.LOCK_EX):
		case <-gaveUp:
			l.Release()
		}
	}()
	select {
	case err := <-turn:
		return l.unless(err)
	case <-time.After(patience):
		close(gaveUp)
		return nil, fmt.Errorf("another writer has held the lock on %s for %v; lslocks names it", l.folder.Name(), patience)
	}
}

func (l *Lock) unless(err error) (*Lock, error) {
	if err != nil {
		l.Release()
		return nil, fmt.Errorf("cannot lock %s: %w", l.folder.Name(), err)
	}
	return l, nil
}

// Release ends the turn. It does nothing on a nil lock.
func (l *Lock) Release() {
	if l != nil {
		_ = l.folder.Close()
	}
}

func openStateFolder(root layout.Root) (*os.File, error) {
	return os.OpenFile(root.Path(layout.State), os.O_RDONLY|unix.O_DIRECTORY, 0)
}
