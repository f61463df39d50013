package supervise

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

const (
	silence     = gateclient.Silence
	redialPause = 50 * time.Millisecond
)

// follower is the one source of verdicts, from the state or from the server. It passes each on
// in the goroutine that got it, so that nothing stands between a closing and the kill.
type follower struct {
	mutex    sync.Mutex
	take     func(gateclient.Verdict) bool // nil once it has returned false
	allowed  *gateclient.Verdict           // the first allow
	deadline *watch.Deadline
	trouble  atomic.Pointer[error] // why the server gives no verdict
	watcher  atomic.Pointer[watch.Watcher]
}

// follow passes on fresh verdicts until take returns false. It does not wait for that. Its clock
// runs apart from the source, so neither a hung disk nor a hung server can hold up the denial.
// The function that it returns is for a process that is about to exit, and makes that quick.
func (job Job) follow(take func(gateclient.Verdict) bool) (beforeExit func()) {
	f := &follower{take: take}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.deadline = watch.NewDeadline(silence, func() {
		verdict := gateclient.Verdict{Cause: gateclient.CauseNoAnswer, Reason: "no verdict from " + string(job.Root) + " for " + silence.String() + "; does its disk hang?"}
		if trouble := f.trouble.Load(); trouble != nil {
			verdict = gateclient.NoAnswer(job.Socket, *trouble)
		}
		f.pass(verdict)
	})
	if job.Socket == "" {
		go f.readState(job)
	} else {
		go f.askServer(job)
	}
	return func() { f.watcher.Swap(nil).Close() }
}

func (f *follower) pass(now gateclient.Verdict) (more bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.take != nil && !f.take(f.judge(now)) {
		f.take = nil
	}
	if f.take == nil {
		f.deadline.Stop()
		return false
	}
	f.deadline.Renew()
	return true
}

// judge denies for a closing that was over before anyone looked.
func (f *follower) judge(now gateclient.Verdict) gateclient.Verdict {
	switch {
	case isEmergency(now):
	case f.allowed == nil && now.Allow:
		f.allowed = &now
	case f.allowed == nil:
	case now.Stops != f.allowed.Stops:
		return gateclient.Verdict{Cause: controlplane.CauseEmergency, Reason: "there was an emergency stop, which has been lifted since"}
	case now.Closings != f.allowed.Closings && now.Allow:
		return gateclient.Verdict{Cause: controlplane.CauseOff, Reason: "a gate was closed, and has been opened again since"}
	}
	return now
}

func (f *follower) readState(job Job) {
	watcher := watch.New(job.Root)
	f.watcher.Store(watcher)
	defer func() { f.watcher.Swap(nil).Close() }()
	for {
		state := job.Root.Reader().State()
		now := gateclient.VerdictOf(state.Decide(job.Gates))
		if !isEmergency(now) {
			counts := watch.ReadClosings(job.Root)
			now.Closings, now.Stops = counts.Of(job.Gates), counts[controlplane.EmergencyStop]
		}
		if !f.pass(now) {
			return
		}
		watcher.Wait(state)
	}
}

// askServer rides out a restart of the server.
func (f *follower) askServer(job Job) {
	client, silent := gateclient.Client{Socket: job.Socket}, errors.New("it is silent")
	for f.trouble.Store(&silent); !f.deadline.Stopped(); time.Sleep(redialPause) {
		if err := client.Watch(job.Gates, func(verdict gateclient.Verdict) bool {
			f.trouble.Store(&silent)
			return f.pass(verdict)
		}); err != nil {
			f.trouble.Store(&err)
		}
	}
}

// firstVerdict is the first allow or, without wait, the first verdict.
func (job Job) firstVerdict(wait bool) <-chan gateclient.Verdict {
	first := make(chan gateclient.Verdict, 1)
	var told gateclient.Verdict
	job.follow(func(verdict gateclient.Verdict) bool {
		if verdict.Allow || !wait {
			first <- verdict
			return false
		}
		if verdict.Cause != told.Cause || verdict.Reason != told.Reason && verdict.Cause != gateclient.CauseNoAnswer {
			job.Warn("waiting: " + verdict.Reason)
			told = verdict
		}
		return true
	})
	return first
}

func isEmergency(verdict gateclient.Verdict) bool {
	switch verdict.Cause {
	case controlplane.CauseEmergency, gateclient.CauseNoAnswer, CauseSupervisor, CauseWall:
		return true
	}
	return false
}
