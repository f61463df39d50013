// Package appendonly reads and sets the flag behind chattr +a.
package appendonly

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const appendFlag = 0x20 // FS_APPEND_FL

// IsSet reports whether a file is append-only. It is not, where the filesystem has no such flag.
func IsSet(path string) bool {
	file, err := open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
	return err == nil && flags&appendFlag != 0
}

// Set is chattr +a or chattr -a.
func Set(path string, on bool) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := set(int(file.Fd()), on); err != nil {
		return &fs.PathError{Op: "chattr", Path: path, Err: err}
	}
	return nil
}

// Probe tries the flag on a folder's filesystem, with a nameless file that leaves no trace.
func Probe(folder string) error {
	fd, err := unix.Open(folder, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := set(fd, true); err != nil {
		return err
	}
	return set(fd, false)
}

func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

func set(fd int, on bool) error {
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err != nil {
		return err
	}
	if flags &^= appendFlag; on {
		flags |= appendFlag
	}
	return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags))
}
