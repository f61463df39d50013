package guardfs

import (
	"errors"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// setID would let a program of the agent's run on the host with the agent's identity.
const setID = unix.S_ISUID | unix.S_ISGID

// umask is the whole process's. The real filesystem applies the agent's, since a default ACL outranks it.
var umask sync.Mutex

func withUmask(mask uint32, maker func(folder int) (int, error), folder int) (int, error) {
	umask.Lock()
	defer umask.Unlock()
	unix.Umask(int(mask))
	return maker(folder)
}

// create makes a new file. Its maker must fail if the name is taken, and returns a descriptor.
func (s *server) create(at place, mask uint32, out *fuse.EntryOut, maker func(folder int) (int, error)) (f file, err error) {
	err = s.inFolder(at.parent, func(folder int) error {
		if err := s.allow("create", at, save); err != nil {
			return err
		}
		if f.fd, err = withUmask(mask, maker, folder); err != nil {
			return err
		}
		if f.stat, err = statAt(f.fd, ""); err != nil {
			f.close()
			return err
		}
		s.made.add(&f.stat, controlplane.Uptime())
		if f.node = s.nodes.add(at, &f.stat); f.lookups > 1 && f.open == nil {
			f.generation++ // it got the inode and the birth time of a file that has just gone
		}
		s.enter(f.node, &f.stat, out)
		return nil
	})
	return f, err
}

func (s *server) createClosed(at place, mask uint32, out *fuse.EntryOut, maker func(folder int) error) fuse.Status {
	f, err := s.create(at, mask, out, func(folder int) (int, error) {
		if err := maker(folder); err != nil {
			return -1, err
		}
		return openPath(folder, at.name)
	})
	if err == nil {
		f.close()
	}
	return fuse.ToStatus(err)
}

func (s *server) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	f, err := s.create(place{in.NodeId, name}, in.Umask, &out.EntryOut, func(folder int) (int, error) {
		return unix.Openat(folder, name, int(in.Flags&passedFlags)|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, in.Mode&^setID)
	})
	if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		return s.openInstead(in, name, out)
	} else if err == nil {
		err = s.handOut(&f, in.Flags, &out.OpenOut)
	}
	return fuse.ToStatus(err)
}

// openInstead is for a name that the host has taken since the kernel found it free.
func (s *server) openInstead(in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	s.replaced.watch(place{in.NodeId, name})
	status := s.Lookup(nil, &in.InHeader, name, &out.EntryOut)
	if !status.Ok() {
		return status
	} else if out.NodeId == 0 { // it is free again
		return s.Create(nil, in, name, out)
	}
	status = fuse.ToStatus(unix.ESTALE) // for anything but a file, the kernel is to look again
	if out.IsRegular() {
		status = s.Open(nil, &fuse.OpenIn{InHeader: fuse.InHeader{NodeId: out.NodeId}, Flags: in.Flags}, &out.OpenOut)
	}
	if !status.Ok() {
		s.Forget(out.NodeId, 1)
	}
	return status
}

func (s *server) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return s.createClosed(place{in.NodeId, name}, in.Umask, out, func(folder int) error { return unix.Mkdirat(folder, name, in.Mode) })
}

func (s *server) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return s.createClosed(place{in.NodeId, name}, 0, out, func(folder int) error { return unix.Symlinkat(target, folder, name) })
}

func (s *server) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, _ *fuse.EntryOut) fuse.Status {
	return fuse.ToStatus(s.refuse("mknod", place{in.NodeId, name}))
}
