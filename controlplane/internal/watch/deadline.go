package watch

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// AfterThaw is the end of each deadline, and is timed apart. When all was frozen at once, as in
// a paused container, the other side gets this long after the thaw. Its overdue beat comes at once.
const AfterThaw = 400 * time.Millisecond

// Deadline calls a function when it has not been renewed in time. It lasts as long as the process.
// Its timer is the kernel's, since one of Go's still wakes the process at a time that was put off.
type Deadline struct {
	limit    time.Duration
	fd       int
	renewals atomic.Uint64
	stopped  atomic.Bool
}

// NewDeadline starts one. If there is no timer to be had, it expires again and again.
func NewDeadline(limit time.Duration, expire func()) *Deadline {
	d := &Deadline{limit: limit}
	d.fd, _ = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	d.Renew()
	go func() {
		for timer, count := os.NewFile(uintptr(d.fd), "deadline"), make([]byte, 8); ; {
			_, _ = timer.Read(count)
			seen := d.renewals.Load()
			if time.Sleep(AfterThaw); d.renewals.Load() == seen && !d.Stopped() {
				expire()
			}
		}
	}()
	return d
}

// Renew also starts a deadline that was stopped.
func (d *Deadline) Renew() {
	d.renewals.Add(1)
	d.stopped.Store(false)
	_ = unix.TimerfdSettime(d.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d.limit - AfterThaw))}, nil)
}

// Stop holds until the next Renew.
func (d *Deadline) Stop() { d.stopped.Store(true) }

// Stopped reports whether Stop came last.
func (d *Deadline) Stopped() bool { return d.stopped.Load() }
