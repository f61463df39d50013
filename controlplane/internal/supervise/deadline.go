package supervise

import (
	"sync/atomic"
	"time"
)

// afterThaw is the end of each deadline, and is timed apart. When all was frozen at once, as in
// a paused container, the other side gets this long after the thaw. Its overdue beat comes at once.
const afterThaw = 400 * time.Millisecond

// deadline calls a function when it has not been renewed in time.
type deadline struct {
	limit    time.Duration
	timer    *time.Timer
	renewals atomic.Uint64
	stopped  atomic.Bool
}

func newDeadline(limit time.Duration, expire func()) *deadline {
	d := &deadline{limit: limit}
	d.timer = time.AfterFunc(limit-afterThaw, func() {
		seen := d.renewals.Load()
		if time.Sleep(afterThaw); d.renewals.Load() == seen && !d.stopped.Load() {
			expire()
		}
	})
	return d
}

// renew also starts a deadline that was stopped.
func (d *deadline) renew() {
	d.renewals.Add(1)
	d.stopped.Store(false)
	d.timer.Reset(d.limit - afterThaw)
}

func (d *deadline) stop() {
	d.stopped.Store(true)
	d.timer.Stop()
}

func waitFor(event <-chan struct{}, limit time.Duration) (inTime bool) {
	select {
	case <-event:
		return true
	case <-time.After(limit):
		return false
	}
}

// trySend never waits.
func trySend[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}
