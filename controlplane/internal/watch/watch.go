// Package watch wakes its caller when the state may have changed. It never says what the state
// is: inotify misses some changes, so it wakes four times a second as well.
package watch

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Interval is the usual time between beats, and so the longest that Wait sleeps.
const Interval = 250 * time.Millisecond

// A mount or a renamed ancestor gives no event, so the watches are also renewed now and then.
const beatsPerAttach = 20

const changes = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_MOVE | unix.IN_CREATE | unix.IN_DELETE |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

// Watcher watches one install, for one goroutine.
type Watcher struct {
	root   layout.Root
	fd     int
	events *os.File // nil where inotify cannot be had
	buffer [4096]byte

	due       chan struct{} // has a value while a beat is
	stopBeats func()
	beats     int
	stale     bool // something happened, perhaps to a watched folder
}

// New starts watching. Read the state after this, so that no change falls in between.
func New(root layout.Root) *Watcher { return NewEvery(root, Interval) }

// NewEvery is New with another time between beats.
func NewEvery(root layout.Root, interval time.Duration) *Watcher {
	w := &Watcher{root: root, due: make(chan struct{}, 1)}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		w.fd, w.events = fd, os.NewFile(uintptr(fd), "inotify")
		w.attach()
	}
	w.stopBeats = Every(interval, func() {
		if len(w.due) == 0 {
			w.due <- struct{}{}
		}
		_ = w.events.SetReadDeadline(time.Unix(1, 0))
	})
	return w
}

// attach watches by path, and is repeated because a folder may have been swapped or created.
func (w *Watcher) attach() {
	for _, folder := range []string{w.root.Path(layout.State), string(w.root)} {
		_, _ = unix.InotifyAddWatch(w.fd, folder, changes)
	}
	// A stop marker's folders do not exist until it does, so the nearest that exists will do.
	for folder := controlplane.MarkerFolder; folder != "/"; folder = filepath.Dir(folder) {
		if _, err := unix.InotifyAddWatch(w.fd, folder, unix.IN_CREATE|unix.IN_DELETE); err == nil {
			return
		}
	}
}

// Wait returns at the next change, when a grant in the last state read expires, or at the next
// beat. Beats keep their time, whatever happens between them.
func (w *Watcher) Wait(last *controlplane.State) (beat bool) {
	left := time.Hour
	for g := range last.Open().Gates {
		left = time.Duration(min(left.Milliseconds(), last.EndsMS(g)-last.UptimeMS)) * time.Millisecond
	}
	if w.events == nil {
		select {
		case <-w.due:
			return true
		case <-time.After(left):
			return false
		}
	}
	if w.stale || w.beats%beatsPerAttach == beatsPerAttach-1 {
		w.attach()
	}
	// A beat that comes after this look also ends the read.
	if _ = w.events.SetReadDeadline(time.Now().Add(left)); len(w.due) == 0 {
		n, _ := w.events.Read(w.buffer[:])
		w.stale = n > 0
	}
	if beat = len(w.due) > 0; beat {
		<-w.due
		w.beats++
	}
	return beat
}

// Close stops watching, and ends a Wait. A nil watcher is closed already.
func (w *Watcher) Close() {
	if w == nil {
		return
	}
	w.stopBeats()
	// Whoever closes an inotify handle last waits for up to 20 ms, and an exit or a stop with it. One
	// that lies in a socket which nobody can reach is closed by the kernel's own collector.
	if pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		if w.events != nil {
			_ = unix.Sendmsg(pair[0], nil, unix.UnixRights(w.fd, pair[1]), nil, 0)
		}
		defer func() { _, _ = unix.Close(pair[1]), unix.Close(pair[0]) }()
	}
	_ = w.events.Close()
}
