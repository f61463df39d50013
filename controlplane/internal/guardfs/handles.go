package guardfs

import (
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	passedFlags = unix.O_ACCMODE | unix.O_APPEND
	openToExec  = 0x20 // the kernel's FMODE_EXEC
)

// handle is one opening of a file or folder by the agent.
type handle struct {
	*node
	fd      int
	flags   uint32
	listing listing
}

// openFile is what a node has while it is open.
type openFile struct {
	handles   []*handle
	lockers   map[uint64]*locker
	index     *walIndex
	toldStale []uint32 // threads
}

// readsCache holds for handles that cannot write. All others bypass the kernel's cache, which makes
// it refuse a shared mapping: a store into one would land later, with no decision.
func (h *handle) readsCache() bool { return h.flags&unix.O_ACCMODE == unix.O_RDONLY }

func (o *openFile) readsCache() bool { return slices.ContainsFunc(o.handles, (*handle).readsCache) }

func (s *server) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f, err := s.find(in.NodeId, in.Pid, int(in.Flags&passedFlags))
	if err != nil {
		return fuse.ToStatus(err)
	}
	if in.Flags&openToExec != 0 {
		err = access(f.fd, unix.X_OK)
	} else if in.Flags&unix.O_TRUNC != 0 {
		err = s.truncate(&f, 0)
	}
	if err != nil {
		closeFD(f.fd)
		return fuse.ToStatus(err)
	}
	if f.described != f.version() {
		s.expireAttributes(f.node.id)
	}
	return fuse.ToStatus(s.handOut(&f, in.Flags, out))
}

// handOut gives the agent an open file.
func (s *server) handOut(f *file, flags uint32, out *fuse.OpenOut) error {
	h := s.newHandle(f, flags, out)
	switch {
	case f.walIndex() != nil:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	case !h.readsCache() && s.isWALIndex(f.node):
		if err := f.openWALIndex(); err != nil {
			s.release(out.Fh)
			return err
		}
		s.expireAttributes(h.id)
	case !h.readsCache():
		out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_KEEP_CACHE
	case f.cacheHolds(&f.stat):
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	// A flush serves only to end record locks at a close. Readers, temporary files and journals
	// seldom have any, so theirs wait for the last close.
	if f.open.lockers == nil && (h.readsCache() || flags&unix.O_EXCL != 0 || strings.HasSuffix(f.name, "-journal")) {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	return nil
}

// cacheHolds reports whether the kernel's copy of the content is still right. If not, the caller must drop it.
func (n *node) cacheHolds(st *stat) bool {
	holds := n.cached == st.version()
	if n.cached = st.version(); st.isRacy() {
		n.cached = 0
	}
	return holds
}

func (s *server) newHandle(f *file, flags uint32, out *fuse.OpenOut) *handle {
	h := &handle{node: f.node, fd: f.fd, flags: flags}
	if f.open == nil {
		f.open = new(openFile)
	}
	f.open.handles = append(f.open.handles, h)
	s.lastHandle++
	s.handles[s.lastHandle], out.Fh = h, s.lastHandle
	return h
}

func (s *server) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { s.release(in.Fh) }

func (s *server) ReleaseDir(in *fuse.ReleaseIn) { s.release(in.Fh) }

func (s *server) release(number uint64) {
	h := s.handles[number]
	delete(s.handles, number)
	h.open.handles = slices.DeleteFunc(h.open.handles, func(other *handle) bool { return other == h })
	for owner, l := range h.open.lockers {
		if l.last == h || len(h.open.handles) == 0 {
			h.open.unlock(owner)
		}
	}
	if len(h.open.handles) == 0 {
		if index := h.walIndex(); index != nil {
			index.close()
			h.cached = 0
			s.expireAttributes(h.id)
		}
		h.open = nil
		s.Forget(h.id, 0)
	}
	closeFD(h.fd)
}
