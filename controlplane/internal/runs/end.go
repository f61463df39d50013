package runs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/proc"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeout"
)

const (
	// Patience is the longest that End waits.
	Patience = 2 * time.Second
	// headStart is for the supervisors, which kill faster and can tell why they did.
	headStart = 100 * time.Millisecond
	killPause = 400 * time.Millisecond
	mostNamed = 5
)

// Outcome is what became of the agents.
type Outcome struct {
	Ended []Run
	Left  []Left
}

// Err names what is left, if anything is.
func (o Outcome) Err() (err error) {
	for _, left := range o.Left {
		err = errors.Join(err, errors.New("still there: "+left.String()))
	}
	return err
}

// Left is an agent of which something outlasted the wait.
type Left struct {
	Run
	Processes []string // "PID (name)", escaped
}

// String is one line that is safe to show.
func (l Left) String() string {
	what := "its supervisor is in another PID namespace, and has not ended it"
	if more := len(l.Processes) - mostNamed; more > 0 {
		what = fmt.Sprintf("%s and %d more", strings.Join(l.Processes[:mostNamed], ", "), more)
	} else if len(l.Processes) > 0 {
		what = strings.Join(l.Processes, ", ")
	} else if l.PID != 0 {
		what = fmt.Sprintf("%d (%s)", l.PID, SupervisorName)
	}
	return text.Line(l.Name) + ": " + what
}

// End kills the install's agents, and returns once they are gone or after Patience. Close the
// gates first; began is when that started, so that agents which have ended since then are named too.
func End(root layout.Root, began time.Time) (Outcome, error) {
	var latest atomic.Pointer[Outcome]
	err := timeout.After(Patience, nil, func() error { return end(root, began, &latest) }) // a disk or a process may hang
	if outcome := latest.Load(); outcome != nil {
		return *outcome, err
	}
	return Outcome{}, fmt.Errorf("cannot tell which agents run: no answer within %s", Patience)
}

func end(root layout.Root, began time.Time, latest *atomic.Pointer[Outcome]) error {
	nextKill, giveUp := time.Now().Add(headStart), time.Now().Add(Patience)
	left, err := entries(root)
	left = slices.DeleteFunc(left, func(e entry) bool { return !e.isRunning() && !e.endedSince(began) })
	for now := (Outcome{}); ; time.Sleep(time.Millisecond) {
		now.Left = nil
		left = slices.DeleteFunc(left, func(e entry) (gone bool) {
			if gone = !e.isRunning(); gone {
				now.Ended = append(now.Ended, e.Run)
			} else {
				now.Left = append(now.Left, Left{e.Run, e.remains})
			}
			return gone
		})
		if latest.Store(new(now)); len(left) == 0 || time.Now().After(giveUp) {
			return err
		} else if time.Now().After(nextKill) {
			killAll(left)
			nextKill = time.Now().Add(killPause)
		}
	}
}

// endedSince counts a run that has yet to notice its supervisor's end.
func (e entry) endedSince(began time.Time) bool {
	if e.isHeld() {
		return true
	}
	info, err := os.Lstat(e.path)
	return err == nil && info.ModTime().After(began) && info.ModTime().Before(time.Now())
}

func killAll(left []entry) {
	all := everyProcess()
	for i, e := range left {
		if !e.isSupervisor() {
			continue
		}
		left[i].remains = nil
		for _, p := range all.kill(proc.Process{PID: e.PID, Started: e.Started}) {
			if !p.Dead {
				left[i].remains = append(left[i].remains, fmt.Sprintf("%d (%s)", p.PID, text.Line(p.Name)))
			}
		}
	}
}
