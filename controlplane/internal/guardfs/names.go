package guardfs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (s *server) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	to := place{in.NodeId, name}
	return s.withFound(in.Oldnodeid, in.Pid, func(f *file) error {
		if f.walIndex() != nil {
			return unix.EBUSY
		}
		return s.inFolder(to.parent, func(folder int) error {
			needs := s.toName(&f.stat, s.madeLately(&f.stat), f.place(), to)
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
		return s.dropName(n, func() error { return unix.Unlinkat(n.folder, n.name, flags) })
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

// dropName runs a change by which a file loses its name.
func (s *server) dropName(n *named, change func() error) error {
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
		err = s.dropName(to, replace)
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
