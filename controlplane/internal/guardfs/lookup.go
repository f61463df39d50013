package guardfs

import (
	"cmp"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (s *server) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	at := place{in.NodeId, name}
	if s.enterPinned(at, out) {
		return fuse.OK
	}
	folder, err := s.nodes.path(at.parent)
	parent := s.nodes.get(at.parent)
	if err != nil || parent.isNested() {
		return fuse.ToStatus(cmp.Or(err, error(unix.EACCES)))
	}
	parent.entries.describeOne()
	look := statAt
	if s.replaced.watched[at] {
		look = s.replaced.keep
	}
	st, err := look(s.root, folder+"/"+name)
	// Most lookups find what they found before, and then the folder cannot have moved.
	if known := s.nodes.byID[st.id()]; (known == nil || known.place() != at) && parent.pin == nil {
		if above, err := statAt(s.root, folder); err != nil || above.id() != at.parent {
			return fuse.ToStatus(staleIfGone(cmp.Or(err, error(unix.ESTALE))))
		}
	}
	if errors.Is(err, unix.ENOENT) {
		s.cacheName(at, out) // with no node, as a name that is free
		return fuse.OK
	} else if err == nil {
		err = s.found(at, &st, out)
	}
	return fuse.ToStatus(err)
}

func (s *server) lookUp(folder int, at place, out *fuse.EntryOut) error {
	st, err := statAt(folder, at.name)
	if err != nil {
		return err
	}
	return s.found(at, &st, out)
}

func (s *server) found(at place, st *stat, out *fuse.EntryOut) error {
	if s.nodes.nested[st.id()] { // under another name
		return unix.EACCES
	}
	s.enter(s.nodes.add(at, st), st, out)
	return nil
}

func (s *server) enterPinned(at place, out *fuse.EntryOut) bool {
	n := s.nodes.pinned[at]
	if n != nil {
		s.enter(n, s.statPinned(n), out)
	}
	return n != nil
}

func (s *server) enter(n *node, st *stat, out *fuse.EntryOut) {
	out.NodeId, out.Generation = n.id, uint64(n.generation)
	s.describe(n, st, &out.Attr)
	out.SetAttrTimeout(cacheFor)
	s.cacheName(n.place(), out)
}

// cacheName leaves out SQLite's files: to miss a journal of the host's would corrupt the database.
func (s *server) cacheName(at place, out *fuse.EntryOut) {
	if _, suffix := cutSQLiteSuffix(at.name); suffix == "" && !s.replaced.watched[at] {
		out.SetEntryTimeout(cacheFor)
	}
}

func (s *server) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.SetTimeout(cacheFor)
	if n := s.nodes.get(in.NodeId); n != nil && n.pin != nil {
		s.describe(n, s.statPinned(n), &out.Attr)
		return fuse.OK
	}
	return s.with(in.NodeId, func(f *file) error {
		s.describe(f.node, &f.stat, &out.Attr)
		return nil
	})
}

// Access answers for the file's mode alone. A gate may be open by the time of the write.
func (s *server) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return s.with(in.NodeId, func(f *file) error { return access(f.fd, in.Mask) })
}

func access(fd int, mask uint32) error {
	return unix.Faccessat2(fd, "", mask, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
}

func (s *server) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = s.with(in.NodeId, func(f *file) error {
		buffer := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(f.fd, "", buffer)
		target = buffer[:max(size, 0)]
		return err
	})
	return target, status
}

func (s *server) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var st unix.Statfs_t
	err := unix.Fstatfs(s.root, &st)
	*out = fuse.StatfsOut{Blocks: st.Blocks, Bfree: st.Bfree, Bavail: st.Bavail, Files: st.Files, Ffree: st.Ffree,
		Bsize: uint32(st.Bsize), Frsize: uint32(st.Frsize), NameLen: uint32(st.Namelen)}
	return fuse.ToStatus(err)
}
