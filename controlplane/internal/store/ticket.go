package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// A ticket is an opener's own folder in state/. Making it is the opener's first step, and all
// that the opener can put in place comes out of it. A closing removes the tickets that name its
// gates, so an opener that was frozen or queued has nothing left to open with when it wakes.
type ticket string

const ticketInfix = ".opens-"

func newTicket(root layout.Root, gates controlplane.Set) (ticket, error) {
	path := durable.StagedName(root.Path(layout.State)) + ticketInfix + strconv.Itoa(int(gates))
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrStateMissing
	}
	return ticket(path), err
}

func (t ticket) path(g controlplane.Gate) string { return filepath.Join(string(t), g.File()) }

func (t ticket) stage(g controlplane.Gate, file controlplane.File) error {
	return overtakenIfGone(durable.Create(t.path(g), file.Bytes(), layout.FileMode(layout.State)))
}

func (t ticket) check() error {
	_, err := os.Lstat(string(t))
	return overtakenIfGone(err)
}

// redeem is the only step in this program that can open a gate.
func (t ticket) redeem(root layout.Root, g controlplane.Gate) error {
	return overtakenIfGone(os.Rename(t.path(g), root.Path(layout.StateFile(g))))
}

// discard tries again if the opener staged another file meanwhile, which it does five times at most.
func (t ticket) discard() (err error) {
	for range controlplane.All.Gates {
		if err = os.RemoveAll(string(t)); !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

// cancelTickets removes every ticket but the command's own that could open one of the gates.
func (c *command) cancelTickets(gates controlplane.Set) error {
	entries, err := os.ReadDir(c.Root.Path(layout.State))
	for _, entry := range entries {
		other := ticket(filepath.Join(c.Root.Path(layout.State), entry.Name()))
		_, number, isTicket := strings.Cut(entry.Name(), ticketInfix)
		if opens, _ := strconv.ParseUint(number, 10, 8); isTicket && other != c.ticket && controlplane.Set(opens)&gates != 0 {
			err = errors.Join(err, other.discard())
		}
	}
	return err
}

func overtakenIfGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrOvertaken
	}
	return err
}
