// Package filelock has the two kinds of lock by which our processes take turns and show that they live.
// Closing the file ends either.
package filelock

import (
	"os"

	"golang.org/x/sys/unix"
)

// Open opens a file or folder and takes its flock. A file that it makes is its owner's alone.
func Open(path string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Hold takes the kind of lock that IsHeld can see without taking it.
func Hold(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// IsHeld reports whether another opening of the file has called Hold, and is still open.
func IsHeld(file *os.File) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
