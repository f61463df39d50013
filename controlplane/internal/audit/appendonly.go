package audit

import (
	"cmp"
	"io/fs"

	"golang.org/x/sys/unix"
)

const appendFlag = 0x20 // FS_APPEND_FL

// IsAppendOnly reports whether a file is append-only. It is not, where the filesystem has no such flag.
func IsAppendOnly(path string) bool {
	flags, err := chattr(path, unix.O_NOFOLLOW)
	return err == nil && flags&appendFlag != 0
}

// SetAppendOnly is chattr +a or chattr -a.
func SetAppendOnly(path string, on bool) error {
	if _, err := chattr(path, unix.O_NOFOLLOW, on); err != nil {
		return &fs.PathError{Op: "chattr", Path: path, Err: err}
	}
	return nil
}

// ProbeAppendOnly tries the flag on a folder's filesystem, with a nameless file that leaves no trace.
func ProbeAppendOnly(folder string) error {
	_, err := chattr(folder, unix.O_TMPFILE|unix.O_WRONLY, true, false)
	return err
}

// chattr gives the flag each of these values in turn, and returns the file's flags.
func chattr(path string, openFlags int, values ...bool) (flags uint32, err error) {
	fd, err := unix.Open(path, openFlags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	if flags, err = unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err != nil {
		return 0, err
	}
	for _, on := range values {
		if flags &^= appendFlag; on {
			flags |= appendFlag
		}
		err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags)))
	}
	return flags, err
}
