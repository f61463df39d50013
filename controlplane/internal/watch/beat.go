package watch

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// Every calls do at each multiple of period on the host's clock, until stop. So all that a run
// does at rest shares its wake-ups. It prefers the kernel's timer: for one of Go's, the runtime
// wakes early and then polls for up to a millisecond.
func Every(period time.Duration, do func()) (stop func()) {
	running, stop := context.WithCancel(context.Background())
	go func() {
		fd, _ := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		first := period - controlplane.Uptime()%period
		_ = unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: unix.NsecToTimespec(int64(period)), Value: unix.NsecToTimespec(int64(first))}, nil)
		timer := os.NewFile(uintptr(fd), "timer")
		defer func() { _ = timer.Close() }()
		for count := make([]byte, 8); ; do() {
			if _, err := timer.Read(count); err != nil {
				time.Sleep(period) // there was no descriptor left
			}
			if running.Err() != nil {
				return
			}
		}
	}()
	return stop
}
