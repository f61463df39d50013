package store

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// presence shows other writers that a closing is under way, so that they do not record its
// work as a change made by hand. It is a shared lock: it never waits, needs no disk space and
// ends with the process.
type presence struct{ folder *os.File }

func openPresence(root layout.Root) presence {
	folder, _ := openStateFolder(root) // a nil file has no descriptor, and each call on it fails
	return presence{folder}
}

func (p presence) announce() {
	_ = unix.FcntlFlock(p.folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Whence: io.SeekStart})
}

func (p presence) seesAnother() bool {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart}
	return unix.FcntlFlock(p.folder.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}

func (p presence) close() { _ = p.folder.Close() }
