package fleet

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
)

// host is the follower's hold on its own install.
type host struct {
	root        layout.Root
	say         func(string)
	note, saved fleetnote.Note
	failed      *fleetnote.Stop // a stop to try again
	unsaved     bool            // the note, at the last try
	retryAt     time.Time
}

// byItself is a stop that nobody has sent.
func byItself(why string) fleetnote.Stop { return fleetnote.Stop{Why: why} }

// recall takes up the note of the last follower, so that a restart hides no silence and no stop.
func (h *host) recall(silence time.Duration) {
	note, err := fleetnote.Load(h.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		h.stop(byItself("a stop may have been missed: " + err.Error()))
	}
	if boot := h.root.Reader().State().BootID.String(); note.BootID != boot || note.Follower == "" {
		note = fleetnote.Note{BootID: boot, Follower: rand.Text(), SinceMS: controlplane.Uptime().Milliseconds(), Stop: note.Stop, Seen: note.Seen}
	}
	note.SilenceMS, note.Problem = silence.Milliseconds(), ""
	h.note = note
}

// enforce holds the host stopped for as long as there is cause, against edits by hand too. It
// saves the note only after that: a stop that the note calls seen is never obeyed again.
func (h *host) enforce() {
	if time.Now().Before(h.retryAt) {
		return
	}
	switch {
	case h.failed != nil:
		h.stop(*h.failed)
	case h.note.Stop != nil:
		h.keepStopped(*h.note.Stop)
	case h.note.Left() <= 0:
		h.keepStopped(h.silence(cmp.Or(h.note.Problem, "the follower was not running")))
	}
	if h.failed == nil && h.note != h.saved {
		h.save()
	}
}

// save pauses after a failure, since each try wakes the follower.
func (h *host) save() {
	err := h.note.Save(h.root)
	if err != nil && !h.unsaved {
		h.say("resume and grant are refused, since the note cannot be written: " + err.Error())
	}
	if h.saved, h.unsaved = h.note, err != nil; h.unsaved {
		h.saved, h.retryAt = fleetnote.Note{}, time.Now().Add(retryPause)
	}
}

func (h *host) silence(cause string) fleetnote.Stop {
	return byItself(fmt.Sprintf("no proof for %s that a fleet stop would arrive: %s",
		time.Duration(h.note.SilenceMS)*time.Millisecond, cause))
}

func (h *host) keepStopped(stop fleetnote.Stop) {
	if !h.root.Reader().State().Stopped() {
		h.stop(stop)
	}
}

func (h *host) stop(stop fleetnote.Stop) {
	who := strings.TrimSuffix("fleet:"+stop.Who, ":")
	// A resume must not slip in while the stop waits for the disk.
	outcome, err := stopAs(who, h.root, stop.Why, h.say, func(status.Change) {
		if h.note.Stop != nil {
			_ = h.note.Save(h.root) // enforce tries again
		}
	})
	if h.failed = nil; err != nil {
		h.failed, h.retryAt = &stop, time.Now().Add(retryPause)
		h.say("NOT STOPPED: " + err.Error())
		return
	}
	h.say(strings.Join(append([]string{"STOPPED by " + fleetnote.Stop{Who: who, Why: stop.Why}.String()}, outcome.Unrecorded...), "\n"))
}

// hasLeft gives an editor the time to put the file back.
func hasLeft(root layout.Root) bool {
	if fleetnote.Joined(root) {
		return false
	}
	time.Sleep(retryPause)
	return !fleetnote.Joined(root)
}

// Expire stands in for a follower that has ended in good order. It waits for the last proof to
// run out, and stops the host unless another follower has renewed it.
func Expire(root layout.Root, say func(string)) error {
	if err := advice.RequireTrueView(root); err != nil {
		return err
	}
	h := host{root: root, say: say}
	h.note, _ = fleetnote.Load(root) // without a note, the time is up
	say("waiting up to " + max(0, h.note.Left()).Round(time.Second).String() + " for a follower")
	for since := h.note.SinceMS; h.note.SinceMS <= since && !hasLeft(root); h.note, _ = fleetnote.Load(root) {
		if h.note.Left() <= 0 || h.note.BootID != root.Reader().State().BootID.String() {
			// Even if it looks stopped: that may be a state file that cannot be read just now.
			if h.stop(h.silence("the follower is not running")); h.failed != nil {
				return errors.New("end the agent's process yourself")
			}
			break
		}
		time.Sleep(min(h.note.Left(), time.Second))
	}
	return nil
}
