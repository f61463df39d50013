// Package awake keeps a thread from sleeping between requests that follow each other closely,
// since waking an idle core takes longer than a decision. Rare requests, busy hosts and a single core get no polling.
package awake

import (
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// span is the longest that a thread polls.
	span = 250 * time.Microsecond
	// After ownTurn it lets others run first, since the one that it waits for may be on its core.
	ownTurn = 40 * time.Microsecond
	// A poller that has lost its core is not woken early, as a sleeper is. So it rests, for this many times its loss.
	restFactor = 50
)

var (
	epoch                  = time.Now()
	lastRequest, restUntil atomic.Int64
	waiterPolls            atomic.Bool
	requested              = make(chan struct{}, 1)
)

func now() int64 { return int64(time.Since(epoch)) }

func pollAgain(since int64) bool {
	before := now()
	if before-since > int64(span) || before < restUntil.Load() || runtime.NumCPU() == 1 {
		return false
	}
	if before-since > int64(ownTurn) {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	if lost := now() - before; lost > int64(span) {
		restUntil.Store(before + restFactor*min(lost, int64(time.Second/restFactor)))
	}
	return true
}

// SlowMonitor lets the timers of this process and its children be a millisecond late. While requests
// flow, Go's monitor thread would wake every 20 µs, which takes a third of a core that it shares.
func SlowMonitor() {
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0)
}

// Serve makes this process a server that polls after Request. It runs Go on one thread at a
// time, since a second would sleep on the same sockets and be woken for nothing.
func Serve() {
	runtime.GOMAXPROCS(1)
	SlowMonitor()
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return
	}
	own, _ := os.NewFile(uintptr(fd), "awake").SyscallConn()
	go func() {
		for range requested {
			// Waiting for an event that is already there makes the runtime look at all sockets, and come back.
			_ = own.Read(func(uintptr) (done bool) {
				if done = !pollAgain(lastRequest.Load()); !done {
					_, _ = unix.Write(fd, []byte{1, 7: 0})
				}
				return done
			})
		}
	}()
}

// Request notes that one has come.
func Request() {
	if at := now(); at-lastRequest.Swap(at) < int64(span) {
		select {
		case requested <- struct{}{}:
		default:
		}
	}
}

// Waiter is for one goroutine that waits for one message after another. It polls if the last one
// came quickly, and if no other in the process is polling.
type Waiter struct {
	quick bool
}

// Wait calls arrived until that is true. If it gives up, it calls sleep.
func (w *Waiter) Wait(arrived func() bool, sleep func()) {
	began, done := now(), false
	if w.quick && waiterPolls.CompareAndSwap(false, true) {
		for !done && pollAgain(began) {
			done = arrived()
		}
		waiterPolls.Store(false)
	}
	if !done {
		sleep()
	}
	w.quick = now()-began < int64(span)
}

// Readable reports, without waiting, whether a socket has something to read or to accept.
func Readable(socket syscall.Conn) (readable bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			readable = ready != 0
		})
	}
	return readable
}
