package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// wishLasts is how long after a key a stop of the command counts as the operator's wish.
const wishLasts = 2 * time.Second

// attendant stays with a supervisor from outside. It passes on signals, does the job control,
// and ends the agent itself if the supervisor dies or freezes.
type attendant struct {
	*launched
	keyboard *sandbox.Keyboard
	frozen   *deadline
	ctrlZ    time.Time // when we got SIGTSTP, and passed it on
	started  func()
}

func (a *attendant) attend(signals chan os.Signal) ending {
	silent := make(chan struct{}, 1)
	a.frozen = newDeadline(frozenAfter, func() { offer(silent, struct{}{}) })
	a.frozen.stop() // until its first answer, before which it starts nothing
	defer a.frozen.stop()
	if a.process != nil {
		signal.Notify(signals, unix.SIGTSTP)
	}
	beats := make(chan struct{}, 1)
	defer watch.Every(beatInterval, func() { offer(beats, struct{}{}) })()
	for send(a.link, order{}); ; {
		select {
		case <-beats:
			send(a.link, order{})
		case caught := <-signals:
			if caught == unix.SIGTSTP {
				a.ctrlZ = time.Now()
			}
			send(a.link, order{Signal: caught.(syscall.Signal)})
		case <-a.keyboard.Unread:
			a.giveKeys()
		case <-silent:
			return a.lost("the supervisor was frozen")
		case r, open := <-a.reports:
			switch {
			case !open:
				return a.lost("the supervisor died")
			case r.End != nil:
				a.collect()
				return *r.End
			case r.Started:
				a.started()
			case r.Stopped != 0:
				a.commandStopped(r.Stopped)
			}
			if a.process != nil {
				a.frozen.renew()
			}
		}
	}
}

func (a *attendant) lost(reason string) ending {
	a.kill()
	return ending{Code: ExitClosed, Denial: gateclient.Verdict{Cause: CauseSupervisor, Reason: reason}}
}

func (a *attendant) giveKeys() {
	if a.keyboard.Awaited() {
		a.keyboard.Want(true)
		send(a.link, order{Resume: true, Keys: true})
	}
}

// commandStopped suspends us only at the operator's wish. An agent must not be able to stop its
// own watch, or the script that started it.
func (a *attendant) commandStopped(by syscall.Signal) {
	held, lastKey := a.keyboard.Held()
	signalled := time.Since(a.ctrlZ) < wishLasts
	switch {
	case a.process == nil:
	case by == unix.SIGTTIN || by == unix.SIGTTOU:
		a.giveKeys()
	case signalled || held && time.Since(lastKey) < wishLasts:
		a.frozen.stop()
		send(a.link, order{Suspended: true})
		wanted := a.keyboard.Want(false)
		a.suspend(!signalled)
		a.ctrlZ = time.Time{}
		a.keyboard.Want(wanted)
		send(a.link, order{Resume: true})
	case held:
		send(a.link, order{Resume: true}) // or the terminal would be stuck
	}
}
