package guardfs

import (
	"errors"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// file is a node, opened for one request.
type file struct {
	*node
	stat
	fd       int
	borrowed bool
}

func (f *file) close() {
	if !f.borrowed {
		closeFD(f.fd)
	}
}

// byName opens a node at its last name, and proves that this is still the same file.
func (s *server) byName(id uint64, flags int) (f file, err error) {
	name, err := s.nodes.path(id)
	if f.node = s.nodes.get(id); err != nil {
		return f, err
	} else if f.isNested() {
		return f, unix.EACCES
	}
	f.fd, err = unix.Openat(s.root, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return f, staleIfGone(err)
	}
	if f.stat, err = statAt(f.fd, ""); err != nil || f.pin == nil && f.stat.id() != id {
		f.close()
		return f, unix.ESTALE
	}
	return f, nil
}

// staleIfGone makes the kernel look a name up again.
func staleIfGone(err error) error {
	if slices.Contains([]error{unix.ENOENT, unix.ENOTDIR, unix.EISDIR, unix.ELOOP}, err) {
		return unix.ESTALE
	}
	return err
}

// find is byName for a request, which may also get a file that has just lost its name.
func (s *server) find(id uint64, thread uint32, flags int) (f file, err error) {
	if f, err = s.byName(id, flags); !errors.Is(err, unix.ESTALE) || f.node == nil {
		return f, err
	}
	if f.fd, err = s.lost(f.node, thread); err != nil {
		return f, err
	}
	if f.stat, err = statAt(f.fd, ""); err != nil || flags == unix.O_PATH {
		f.borrowed = true
		return f, err
	}
	f.fd, err = reopen(f.fd, flags)
	return f, err
}

// with runs work on a node. If that is open, the request may have come by a descriptor, and the name does not count.
func (s *server) with(id uint64, work func(f *file) error) fuse.Status {
	n := s.nodes.get(id)
	if n == nil || n.open == nil {
		return s.withFound(id, 0, work)
	}
	return n.open.handles[0].with(work)
}

func (h *handle) with(work func(f *file) error) fuse.Status {
	st, err := statAt(h.fd, "")
	if err == nil {
		err = work(&file{node: h.node, stat: st, fd: h.fd})
	}
	return fuse.ToStatus(err)
}

func (s *server) withFound(id uint64, thread uint32, work func(f *file) error) fuse.Status {
	f, err := s.find(id, thread, unix.O_PATH)
	if err == nil {
		defer f.close()
		err = work(&f)
	}
	return fuse.ToStatus(err)
}

// inFolder runs work on a folder, which must still be where we last saw it: nothing is followed
// to where the host has moved it.
func (s *server) inFolder(id uint64, work func(folder int) error) error {
	if id == fuse.FUSE_ROOT_ID {
		return work(s.root)
	}
	f, err := s.byName(id, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer f.close()
	return work(f.fd)
}
