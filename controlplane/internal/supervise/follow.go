package supervise

import (
	"errors"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

const redialPause = 50 * time.Millisecond

// follow passes on fresh verdicts until take returns false.
func (job Job) follow(take func(gateclient.Verdict) bool) {
	if job.Socket != "" {
		job.followServer(take)
		return
	}
	watcher := watch.New(job.Root)
	defer func() { go watcher.Close() }() // closing inotify takes milliseconds
	for {
		state := job.Root.Reader().State()
		if !take(gateclient.VerdictOf(state.Decide(job.Gates))) {
			return
		}
		watcher.Wait(state)
	}
}

// followServer rides out a restart of the server. Its clock runs apart from the connection, so
// nothing that the other end does or fails to do can hold up the denial.
func (job Job) followServer(take func(gateclient.Verdict) bool) {
	verdicts, failures, done := make(chan gateclient.Verdict), make(chan error), make(chan struct{})
	defer close(done)
	go job.keepWatching(verdicts, failures, done)
	lastFailure := errors.New("it is silent")
	for silence := time.NewTimer(gateclient.Silence); ; {
		var verdict gateclient.Verdict
		select {
		case lastFailure = <-failures:
			continue
		case verdict = <-verdicts:
			lastFailure = errors.New("it is silent")
		case <-silence.C:
			verdict = gateclient.NoAnswer(job.Socket, lastFailure)
		}
		if silence.Reset(gateclient.Silence); !take(verdict) {
			return
		}
	}
}

func (job Job) keepWatching(verdicts chan<- gateclient.Verdict, failures chan<- error, done <-chan struct{}) {
	client := gateclient.Client{Socket: job.Socket}
	for {
		err := client.Watch(job.Gates, func(verdict gateclient.Verdict) bool {
			if verdict.Cause == gateclient.CauseBusy {
				return false // that says nothing about the gates
			}
			select {
			case verdicts <- verdict:
				return true
			case <-done:
				return false
			}
		})
		if err == nil {
			err = errors.New("it has too many connections from this user")
		}
		select {
		case failures <- err:
			time.Sleep(redialPause)
		case <-done:
			return
		}
	}
}
