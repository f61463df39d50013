package controlplane

import (
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// trouble is why a file does not count. The zero value is no trouble.
type trouble struct {
	cause Cause
	text  string
}

// folder is an open, trusted folder of the install, or the reason why there is none.
type folder struct {
	name    string
	fd      int
	trouble trouble
}

// openFolder checks one folder of the install, and through its handle the root above it. Only the
// root may be a symlink.
func openFolder(root, name string) folder {
	if root == "" {
		return folder{fd: -1, trouble: trouble{CauseMissing, "no root folder is set"}}
	}
	var stat unix.Stat_t
	fd, bad := openTrusted(unix.AT_FDCWD, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, unix.S_IFDIR, &stat, root, "/", name)
	if bad.cause != "" {
		return folder{fd: -1, trouble: bad.about(root + "/" + name)}
	}
	if bad := judge(statAt(fd, "..", &stat), &stat, unix.S_IFDIR); bad.cause != "" {
		closeFD(fd)
		return folder{fd: -1, trouble: bad.about(root)}
	}
	return folder{name: name, fd: fd}
}

func (f *folder) close() {
	if f.fd >= 0 {
		closeFD(f.fd)
	}
}

// read fills at most the buffer. O_NONBLOCK keeps the opening of a FIFO from hanging.
func (f *folder) read(name string, buffer []byte) ([]byte, trouble) {
	if f.fd < 0 {
		return nil, f.trouble
	}
	var stat unix.Stat_t
	fd, bad := openTrusted(f.fd, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, unix.S_IFREG, &stat, name)
	if bad.cause != "" {
		return nil, bad.about(f.name + "/" + name)
	}
	defer closeFD(fd)
	for filled := 0; ; {
		n, err := syscall.Read(fd, buffer[filled:])
		if err != nil {
			return nil, troubleFrom(err).about(f.name + "/" + name)
		}
		// The known size saves the read that would only report the end.
		if filled += n; n == 0 || int64(filled) == stat.Size {
			return buffer[:filled], trouble{}
		}
	}
}

// openTrusted judges the open handle, so nothing can be swapped between the check and the read.
func openTrusted(dirFD, flags int, fileType uint32, stat *unix.Stat_t, path ...string) (int, trouble) {
	fd, err := openAt(dirFD, flags, path...)
	if err != nil {
		return -1, troubleFrom(err)
	}
	if bad := judge(fstat(fd, stat), stat, fileType); bad.cause != "" {
		closeFD(fd)
		return -1, bad
	}
	return fd, trouble{}
}

func judge(statErr error, stat *unix.Stat_t, fileType uint32) trouble {
	switch {
	case statErr != nil:
		return troubleFrom(statErr)
	case stat.Mode&unix.S_IFMT != fileType:
		return trouble{CauseUntrusted, wrongType}
	case stat.Uid != 0 && int(stat.Uid) != unix.Geteuid():
		return trouble{CauseUntrusted, "it belongs to uid " + strconv.Itoa(int(stat.Uid))}
	case stat.Mode&0o022 != 0:
		return trouble{CauseUntrusted, "group or others can write it"}
	}
	return trouble{}
}

const wrongType = "it is a symlink or the wrong kind of file"

func troubleFrom(err error) trouble {
	switch err {
	case unix.ENOENT:
		return trouble{CauseMissing, "there is no such file"}
	case unix.ELOOP, unix.ENOTDIR, unix.ENXIO:
		return trouble{CauseUntrusted, wrongType}
	case unix.EACCES:
		return trouble{CauseUnreadable, "permission denied; use sudo"}
	default:
		return trouble{CauseUnreadable, err.Error()}
	}
}

func (t trouble) about(subject string) trouble {
	return trouble{t.cause, subject + " is " + string(t.cause) + ": " + t.text}
}
