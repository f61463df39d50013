// Package priority puts a process ahead of the agent, and keeps the agent from using that against the host.
package priority

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/proc"
)

const (
	// A raised process gets one part in share of a core, and may spend what it has saved over a window.
	share  = 10
	window = 500 * time.Millisecond
	// shortestPause keeps the share from going on waking up.
	shortestPause = 10 * time.Millisecond
)

var (
	mutex    sync.Mutex
	paidUpAt time.Time     // when the process is within its share again; zero until it is raised
	counted  time.Duration // the CPU time that this accounts for

	pacing, stopPacing = context.WithCancel(context.Background())
)

// Raise puts our threads ahead of the agent's, however many those are, where we may. Call it after
// the fork, so that the command keeps the operator's priority. No later child inherits this.
func Raise() {
	for _, thread := range proc.OwnThreads() {
		if unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0) != nil {
			_ = unix.SchedSetAttr(thread, &unix.SchedAttr{Nice: -20, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0)
		}
	}
	mutex.Lock()
	defer mutex.Unlock()
	paidUpAt, counted = time.Now().Add(-window), cpuTime()
}

// Pace belongs in every loop that an agent can drive. It sleeps while the process is over its
// share. Following the gates and killing never call it.
func Pace() {
	if owed := debt(); owed > shortestPause {
		select {
		case <-time.After(owed):
		case <-pacing.Done():
		}
	}
}

// StopPacing is for when the agent has been killed, so that only a bounded rest of work is left.
func StopPacing() { stopPacing() }

func debt() time.Duration {
	mutex.Lock()
	defer mutex.Unlock()
	if paidUpAt.IsZero() {
		return 0
	}
	now, used := time.Now(), cpuTime()
	owed := max(paidUpAt.Sub(now)+share*(used-counted), -window)
	paidUpAt, counted = now.Add(owed), used
	return owed
}

// Paced calls Pace before each read.
type Paced struct{ io.Reader }

func (p Paced) Read(buffer []byte) (int, error) {
	Pace()
	return p.Reader.Read(buffer)
}

func cpuTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
