package controlplane

import (
	"math"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Uptime is the clock that expiries are measured on. It counts suspend and cannot be set.
// If it cannot be read, it is the end of time.
func Uptime() time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
		return math.MaxInt64
	}
	return time.Duration(now.Nano())
}

// openAt is unix.Openat without its allocation for the path's closing NUL.
func openAt(dirFD int, path string, flags int) (int, error) {
	if strings.IndexByte(path, 0) >= 0 {
		return -1, unix.EINVAL
	}
	var room [256]byte
	name := append(append(room[:0], path...), 0)
	for {
		fd, _, errno := unix.Syscall(unix.SYS_OPENAT, uintptr(dirFD), uintptr(unsafe.Pointer(&name[0])), uintptr(flags|unix.O_CLOEXEC))
		switch errno {
		case 0:
			return int(fd), nil
		case unix.EINTR:
		default:
			return -1, errno
		}
	}
}

// closeFD closes a handle that was only read, which cannot lose anything.
func closeFD(fd int) { _ = unix.Close(fd) }
