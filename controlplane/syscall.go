package controlplane

import (
	"bytes"
	"math"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Uptime is the clock that expiries are measured on. It counts suspend and cannot be set.
// If it cannot be read, it is the end of time.
func Uptime() time.Duration {
	var now unix.Timespec
	if _, _, errno := syscall.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&now)), 0); errno != 0 {
		return math.MaxInt64
	}
	return time.Duration(now.Nano())
}

// openAt is unix.Openat for a path in pieces, without allocating to join and end them.
func openAt(dirFD, flags int, path ...string) (int, error) {
	name := make([]byte, 0, 256)
	for _, piece := range path {
		name = append(name, piece...)
	}
	if bytes.IndexByte(name, 0) >= 0 {
		return -1, unix.EINVAL
	}
	name = append(name, 0)
	for {
		fd, _, errno := syscall.Syscall(unix.SYS_OPENAT, uintptr(dirFD), uintptr(unsafe.Pointer(&name[0])), uintptr(flags|unix.O_CLOEXEC))
		switch errno {
		case 0:
			return int(fd), nil
		case unix.EINTR:
		default:
			return -1, errno
		}
	}
}

// statAt is unix.Fstatat for a short path of our own, without its allocation.
func statAt(dirFD int, path string, stat *unix.Stat_t) error {
	name := append(append(make([]byte, 0, 64), path...), 0)
	_, _, errno := syscall.Syscall6(unix.SYS_NEWFSTATAT, uintptr(dirFD), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(stat)), unix.AT_SYMLINK_NOFOLLOW, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// fstat is unix.Fstat without the scheduler: the file was opened just now, so this cannot block.
func fstat(fd int, stat *unix.Stat_t) error {
	if _, _, errno := syscall.RawSyscall(unix.SYS_FSTAT, uintptr(fd), uintptr(unsafe.Pointer(stat)), 0); errno != 0 {
		return errno
	}
	return nil
}

// closeFD closes a handle that was only read, which can neither block nor lose anything.
func closeFD(fd int) { _, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }
