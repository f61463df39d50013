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

// keyWindow is how long after a key a stop of the command counts as the operator's doing.
const keyWindow = 2 * time.Second

// monitor stays with a supervisor from outside. It passes on signals, does the job control,
// and ends the agent itself if the supervisor dies or freezes.
type monitor struct {
	*launched
	keyboard *sandbox.Keyboard
	frozen   *watch.Deadline
	ctrlZ    time.Time // when we got SIGTSTP, and passed it on
	started  func()
	forking  bool // and not yet known to have started
}

func (m *monitor) run(signals chan os.Signal) ending {
	silent := make(chan struct{}, 1)
	m.frozen = watch.NewDeadline(frozenAfter, func() { trySend(silent, struct{}{}) })
	m.frozen.Stop() // until its first answer, before which it starts nothing
	defer m.frozen.Stop()
	if m.process != nil {
		signal.Notify(signals, unix.SIGTSTP)
	}
	beats := make(chan struct{}, 1)
	defer watch.Every(beatInterval, func() { trySend(beats, struct{}{}) })()
	for send(m.link, order{}); ; {
		select {
		case <-beats:
			send(m.link, order{})
		case caught := <-signals:
			if caught == unix.SIGTSTP {
				m.ctrlZ = time.Now()
			}
			send(m.link, order{Signal: caught.(syscall.Signal)})
		case <-m.keyboard.Unread:
			m.giveKeys()
		case <-silent:
			return m.lost("the supervisor was frozen")
		case r, open := <-m.reports:
			switch {
			case !open:
				return m.lost("the supervisor died")
			case r.End != nil:
				m.collect()
				return *r.End
			case r.Forking:
				m.forking = true
			case r.Started:
				m.forking = false
				m.started()
			case r.Stopped != 0:
				m.commandStopped(r.Stopped)
			}
			if m.process != nil {
				m.frozen.Renew()
			}
		}
	}
}

func (m *monitor) lost(reason string) ending {
	m.kill()
	if m.forking { // the command may have acted, so --on-close must run
		m.started()
	}
	return ending{Code: ExitClosed, Denial: gateclient.Verdict{Cause: CauseSupervisor, Reason: reason}}
}

func (m *monitor) giveKeys() {
	if m.keyboard.Awaited() {
		m.keyboard.Want(true)
		send(m.link, order{Resume: true, Keys: true})
	}
}

// commandStopped suspends us only at the operator's wish. An agent must not be able to stop its
// own watch, or the script that started it.
func (m *monitor) commandStopped(by syscall.Signal) {
	held, lastKey := m.keyboard.Held()
	signalled := time.Since(m.ctrlZ) < keyWindow
	switch {
	case m.process == nil:
	case by == unix.SIGTTIN || by == unix.SIGTTOU:
		m.giveKeys()
	case signalled || held && time.Since(lastKey) < keyWindow:
		m.frozen.Stop()
		send(m.link, order{Suspended: true})
		wanted := m.keyboard.Want(false)
		m.suspend(!signalled)
		m.ctrlZ = time.Time{}
		m.keyboard.Want(wanted)
		send(m.link, order{Resume: true})
	case held:
		send(m.link, order{Resume: true}) // or the terminal would be stuck
	}
}
