package supervise

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/priority"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
)

// tree is a command and all that descends from it.
type tree struct {
	pid      int
	terminal int // the one that we share with it, or -1
	stopped  chan syscall.Signal
	status   syscall.WaitStatus // valid once exited is closed
	exited   chan struct{}      // the command itself has ended
	gone     chan struct{}      // and so has every descendant
}

func newTree(pid int, streams [3]*os.File) *tree {
	t := &tree{pid: pid, terminal: -1, stopped: make(chan syscall.Signal, 1), exited: make(chan struct{}), gone: make(chan struct{})}
	if fd, found := sandbox.TerminalAmong(streams); found && isLaunched() {
		t.terminal = fd
	}
	go t.reap()
	return t
}

// reap collects orphans too, as the first process must.
func (t *tree) reap() {
	defer close(t.gone)
	for running := true; ; priority.Pace() {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, unix.WALL|unix.WUNTRACED, nil); {
		case errors.Is(err, unix.ECHILD):
			return
		case !running || pid != t.pid:
		case status.Stopped():
			trySend(t.stopped, status.StopSignal())
			time.Sleep(10 * time.Millisecond) // each stop is work for run too
		default:
			t.status, running = status, false
			close(t.exited)
		}
	}
}

// obey sends a signal to the command, and the keyboard's signals to its group, as a terminal would.
func (t *tree) obey(o order) {
	switch {
	case o.Resume:
		if group, _ := unix.IoctlGetUint32(t.terminal, unix.TIOCGPGRP); o.Keys && group == 1 {
			_ = unix.IoctlSetPointerInt(t.terminal, unix.TIOCSPGRP, t.pid)
		}
		_ = unix.Kill(-t.pid, unix.SIGCONT)
	case o.Signal == unix.SIGTSTP && t.terminal < 0:
		_ = unix.Kill(-t.pid, unix.SIGSTOP) // the kernel keeps SIGTSTP from the leader of a session
	case o.Signal == unix.SIGINT || o.Signal == unix.SIGQUIT || o.Signal == unix.SIGTSTP:
		_ = unix.Kill(-t.pid, o.Signal)
	default:
		_ = unix.Kill(t.pid, o.Signal)
	}
}

// endAll returns when no process but this one is left.
func (t *tree) endAll(grace time.Duration) {
	if grace > 0 {
		signalAll(unix.SIGTERM)
		signalAll(unix.SIGCONT) // a stopped process would not see the SIGTERM
		waitFor(t.gone, grace)
	}
	signalAll(unix.SIGKILL)
	<-t.gone
}

// signalAll reaches every other process of the namespace at once, so forking cannot outrun it.
func signalAll(signal syscall.Signal) {
	if os.Getpid() != 1 {
		panic("outside its own namespace this would reach the whole host")
	}
	if err := unix.Kill(-1, signal); err != nil && !errors.Is(err, unix.ESRCH) {
		os.Exit(ExitClosed) // a security module forbids it, but the kernel ends the namespace with this process
	} else if signal == unix.SIGKILL {
		priority.StopPacing()
	}
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
