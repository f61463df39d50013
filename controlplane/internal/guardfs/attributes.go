package guardfs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (s *server) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	change := func(f *file) (err error) {
		if err = s.setAttributes(f, in); err != nil {
			return err
		}
		f.stat, err = statAt(f.fd, "")
		s.describe(f.node, &f.stat, &out.Attr)
		out.SetTimeout(cacheFor)
		return err
	}
	if number, open := in.GetFh(); open {
		return s.handles[number].with(change)
	} else if _, truncates := in.GetSize(); truncates {
		return s.withFound(in.NodeId, in.Pid, change)
	}
	return s.with(in.NodeId, change)
}

func (s *server) setAttributes(f *file, in *fuse.SetAttrIn) error {
	// Many programs set the owner that a file has already.
	uid, setsUID := in.GetUID()
	if gid, setsGID := in.GetGID(); setsUID && uid != f.Uid || setsGID && gid != f.Gid {
		return s.refuse("chown", f.place())
	}
	if size, set := in.GetSize(); set {
		return s.truncate(f, int64(size)) // which sets the times and clears setID, as the rest of the request asks
	}
	if mode, set := in.GetMode(); set {
		if mode&setID != 0 && f.kind() != unix.S_IFDIR {
			return s.refuse("chmod +s", f.place())
		}
		if err := s.allow("chmod", f.place(), s.toChange(&f.stat)); err != nil {
			return err
		}
		if err := chmod(f, mode); err != nil {
			return err
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 || f.walIndex() != nil {
		return nil
	}
	if err := s.allow("touch", f.place(), s.toChange(&f.stat)); err != nil {
		return err
	}
	moment := func(set, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		if in.Valid&now != 0 {
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		} else if in.Valid&set == 0 {
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		}
		return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
	}
	return unix.UtimesNanoAt(f.fd, "", []unix.Timespec{
		moment(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		moment(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec)}, unix.AT_EMPTY_PATH)
}

func chmod(f *file, mode uint32) error {
	if unix.Fchmod(f.fd, mode) == nil { // it need not be open
		return nil
	}
	return unix.Chmod(procPath(f.fd), mode)
}

func (s *server) truncate(f *file, size int64) error {
	if index := f.walIndex(); index != nil {
		return index.truncate(size)
	}
	if err := s.allow("truncate", f.place(), s.toOverwrite(f, uint64(size))); err != nil {
		return err
	}
	if unix.Ftruncate(f.fd, size) == nil { // it need not be open for writing
		return nil
	}
	return unix.Truncate(procPath(f.fd), size)
}
