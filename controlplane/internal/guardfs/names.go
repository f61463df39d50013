package guardfs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// setID would let a program of the agent's run on the host with the agent's identity.
const setID = unix.S_ISUID | unix.S_ISGID

// create makes a new file. Its maker must fail if the name is taken, and returns a descriptor.
func (s *server) create(at place, out *fuse.EntryOut, maker func(folder int) (int, error)) (f file, err error) {
	err = s.inFolder(at.parent, func(folder int) error {
		if err := s.allow("create", at, save); err != nil {
			return err
		}
		if f.fd, err = maker(folder); err != nil {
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

func (s *server) createClosed(at place, out *fuse.EntryOut, maker func(folder int) error) fuse.Status {
	f, err := s.create(at, out, func(folder int) (int, error) {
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
	f, err := s.create(place{in.NodeId, name}, &out.EntryOut, func(folder int) (int, error) {
		return unix.Openat(folder, name, int(in.Flags&passedFlags)|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, in.Mode&^setID)
	})
	if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		return s.openInstead(in, name, out)
	} else if err == nil {
		err = s.hand(&f, in.Flags, &out.OpenOut)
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
	if out.Attr.IsRegular() {
		status = s.Open(nil, &fuse.OpenIn{InHeader: fuse.InHeader{NodeId: out.NodeId}, Flags: in.Flags}, &out.OpenOut)
	}
	if !status.Ok() {
		s.Forget(out.NodeId, 1)
	}
	return status
}

func (s *server) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return s.createClosed(place{in.NodeId, name}, out, func(folder int) error { return unix.Mkdirat(folder, name, in.Mode) })
}

func (s *server) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return s.createClosed(place{in.NodeId, name}, out, func(folder int) error { return unix.Symlinkat(target, folder, name) })
}

func (s *server) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, _ *fuse.EntryOut) fuse.Status {
	return fuse.ToStatus(s.refuse("mknod", place{in.NodeId, name}))
}

func (s *server) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	to := place{in.NodeId, name}
	return s.withFound(in.Oldnodeid, in.Pid, func(f *file) error {
		if f.walIndex() != nil {
			return unix.EBUSY
		}
		return s.inFolder(to.parent, func(folder int) error {
			needs := s.toName(&f.stat, s.made.has(&f.stat, controlplane.Uptime()), f.place(), to)
			if err := s.allow("link "+s.fullPath(f.place())+" to", to, needs); err != nil {
				return err
			}
			if err := unix.Linkat(unix.AT_FDCWD, procPath(f.fd), folder, name, unix.AT_SYMLINK_FOLLOW); err != nil {
				return err
			}
			return s.lookUp(folder, to, out)
		})
	})
}

func (s *server) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.unlink(place{in.NodeId, name}, 0)
}

func (s *server) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.unlink(place{in.NodeId, name}, unix.AT_REMOVEDIR)
}

func (s *server) unlink(at place, flags int) fuse.Status {
	return fuse.ToStatus(s.withName(at, func(n *named) error {
		if err := s.allowRemoving(n); err != nil {
			return err
		}
		return s.losing(n, func() error { return unix.Unlinkat(n.folder, n.name, flags) })
	}))
}

func (s *server) withName(at place, work func(*named) error) error {
	return s.inFolder(at.parent, func(folder int) error {
		st, err := statAt(folder, at.name)
		if err != nil {
			return err
		}
		return work(&named{at, st, folder})
	})
}

// losing runs a change by which a file loses its name.
func (s *server) losing(n *named, change func() error) error {
	if n.Size > 64<<20 { // whoever lets go of a large file last waits while its blocks are freed
		if fd, err := openPath(n.folder, n.name); err == nil {
			defer func() { go closeFD(fd) }()
		}
	}
	err := change()
	if err == nil && (n.Nlink == 1 || n.kind() == unix.S_IFDIR) {
		s.made.forget(&n.stat)
	}
	return err
}

func (s *server) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	return fuse.ToStatus(s.withName(place{in.NodeId, oldName}, func(from *named) error {
		return s.inFolder(in.Newdir, func(folder int) (err error) {
			to := &named{place: place{in.Newdir, newName}, folder: folder}
			if to.stat, err = statAt(folder, newName); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			} else if err == nil && in.Flags != 0 {
				return unix.EEXIST
			}
			return s.rename(from, to)
		})
	}))
}

func (s *server) rename(from, to *named) error {
	moved := s.nodes.get(from.id())
	if moved != nil && moved.walIndex() != nil {
		return unix.EBUSY
	}
	replacesOld, err := s.allowRenaming(from, to)
	if err != nil {
		return err
	}
	replace := func() error { return unix.Renameat(from.folder, from.name, to.folder, to.name) }
	if to.Mode != 0 {
		err = s.losing(to, replace)
	} else if err = unix.Renameat2(from.folder, from.name, to.folder, to.name, unix.RENAME_NOREPLACE); errors.Is(err, unix.EINVAL) {
		err = replace() // as on NFS, which lacks the flag
	} else if errors.Is(err, unix.EEXIST) {
		err = unix.ESTALE // the host has taken the name, so the kernel is to ask again
	}
	if err != nil {
		return err
	}
	if replacesOld {
		s.made.forget(&from.stat)
	}
	if moved != nil {
		moved.parent, moved.name = to.parent, to.name
	}
	return nil
}
