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

// Interval is the longest that Wait sleeps.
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

	nextBeat time.Time
	beats    int
	stale    bool // something happened, perhaps to a watched folder
}

// New starts watching. Read the state after this, so that no change falls in between.
func New(root layout.Root) *Watcher {
	w := &Watcher{root: root, nextBeat: time.Now().Add(Interval)}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		w.fd, w.events = fd, os.NewFile(uintptr(fd), "inotify")
		w.attach()
	}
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
// beat. Beats come every Interval, whatever happens between them.
func (w *Watcher) Wait(last *controlplane.State) (beat bool) {
	until := w.nextBeat
	for g := range last.Open().Gates {
		if left := last.EndsMS(g) - last.UptimeMS; left < time.Until(until).Milliseconds() {
			until = time.Now().Add(time.Duration(left) * time.Millisecond)
		}
	}
	if w.events == nil {
		time.Sleep(time.Until(until))
	} else {
		w.awaitEvent(until)
	}
	if beat = !time.Now().Before(w.nextBeat); beat {
		w.nextBeat, w.beats = time.Now().Add(Interval), w.beats+1
	}
	return beat
}

func (w *Watcher) awaitEvent(until time.Time) {
	if w.stale || w.beats%beatsPerAttach == beatsPerAttach-1 {
		w.attach()
	}
	_ = w.events.SetReadDeadline(until)
	n, _ := w.events.Read(w.buffer[:])
	w.stale = n > 0
}

// Close stops watching.
func (w *Watcher) Close() { _ = w.events.Close() }
