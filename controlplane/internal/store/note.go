package store

import (
	"cmp"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// swapNote is the kind of note that package journal reads as a folder. One system call closes a
// file and moves it here, so no race or crash parts a closing from what it found.
type swapNote struct {
	root, folder layout.Root // the note is laid out like an install
	author       *os.File    // nil without a note
}

func (n *swapNote) begin(author audit.Record) {
	state := n.root.Path(layout.State)
	staged := layout.Root(durable.StagedName(state))
	n.folder = layout.Root(filepath.Join(state, journal.NoteName()))
	err := cmp.Or(durable.Mkdir(string(staged), 0o700), durable.Mkdir(staged.Path(layout.State), 0o700))
	file, openErr := os.OpenFile(staged.Path(journal.NoteAuthor), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	_, writeErr := file.WriteString(author.Line()) // each call on a nil file fails
	if cmp.Or(err, openErr, writeErr, file.Chmod(0o600), unix.Flock(int(file.Fd()), unix.LOCK_EX)) == nil && os.Rename(string(staged), string(n.folder)) == nil {
		n.author = file
		return
	}
	_ = file.Close()
	_ = os.RemoveAll(string(staged))
}

// swap fails on a full disk, on some filesystems, and for anything but a regular file.
func (n *swapNote) swap(g controlplane.Gate) bool {
	live, noted := n.root.Path(layout.StateFile(g)), n.folder.Path(layout.StateFile(g))
	info, err := os.Lstat(live)
	return n.author != nil && err == nil && info.Mode().IsRegular() && writeClosed(noted, g) == nil &&
		unix.Renameat2(unix.AT_FDCWD, noted, unix.AT_FDCWD, live, unix.RENAME_EXCHANGE) == nil
}

// end returns the swapped files that no other closing got to first.
func (n *swapNote) end(swapped controlplane.Set) controlplane.Set {
	if n.author != nil {
		swapped &= notClosed(n.folder.Reader().State()) // one that is missing was open, and is recorded already
		_ = n.author.Close()
	}
	return swapped
}

// leaveNote leaves the other kind, a file of records.
func (c *command) leaveNote(records ...audit.Record) {
	var lines []byte
	for _, record := range records {
		lines = append(lines, record.Line()+"\n"...)
	}
	leaveIn := func(folder string) bool {
		return durable.ReplaceUnsynced(filepath.Join(folder, journal.NoteName()), lines, 0o600) == nil
	}
	if len(records) == 0 || leaveIn(c.Root.Path(layout.State)) {
		return
	}
	marker, err := c.Root.Reader().MarkerPath()
	if spare := journal.SpareFolder(marker); err != nil || makeRunFolder(spare) != nil || !leaveIn(spare) {
		c.unsaved = append(c.unsaved, records...)
	}
}
