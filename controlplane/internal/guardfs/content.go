package guardfs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// content is the descriptor that reads go to.
func (h *handle) content() int {
	if index := h.walIndex(); index != nil {
		return index.memory
	}
	return h.fd
}

func (s *server) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	fd, filled := s.handles[in.Fh].content(), 0
	for flags := unix.RWF_NOWAIT; filled < len(buffer); {
		size, err := unix.Preadv2(fd, [][]byte{buffer[filled:]}, int64(in.Offset)+int64(filled), flags)
		if err != nil && flags != 0 {
			if flags = 0; errors.Is(err, unix.EAGAIN) { // it has to come from the disk
				s.stepAside()
			}
		} else if err != nil {
			return nil, fuse.ToStatus(err)
		} else if filled += size; size == 0 {
			break
		}
	}
	return fuse.ReadResultData(buffer[:filled]), fuse.OK
}

func (s *server) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h, offset := s.handles[in.Fh], int64(in.Offset)
	if index := h.walIndex(); index != nil {
		return index.write(data, offset)
	}
	flags, err := s.allowWriting(h, in)
	if err != nil {
		return 0, fuse.ToStatus(err)
	}
	size, err := unix.Pwritev2(h.fd, [][]byte{data}, offset, flags)
	if err != nil {
		return 0, fuse.ToStatus(err)
	}
	h.cached = 0
	if id, read := h.id, h.open.readsCache(); read || in.Flags&unix.O_DSYNC != 0 {
		s.stepAside()
		if read {
			s.expire(id, offset, int64(size)) // older kernels do not
		}
		if in.Flags&unix.O_DSYNC != 0 {
			err = flushToDisk(h.fd, in.Flags&unix.O_SYNC != unix.O_SYNC)
		}
	}
	return uint32(size), fuse.ToStatus(err)
}

// allowWriting returns the flags for the write. Only the real filesystem knows where the end is
// while the host appends too.
func (s *server) allowWriting(h *handle, in *fuse.WriteIn) (flags int, err error) {
	if in.WriteFlags&fuse.WRITE_CACHE != 0 {
		return 0, s.refuse("write", h.place())
	}
	if (in.Flags^h.flags)&unix.O_APPEND != 0 { // the agent has changed it with fcntl
		if _, err := unix.FcntlInt(uintptr(h.fd), unix.F_SETFL, int(in.Flags&unix.O_APPEND)); err != nil {
			return 0, err
		}
		h.flags ^= unix.O_APPEND
	}
	needs, leavesGap := save, false
	if h.flags&unix.O_APPEND == 0 && (s.AddOnly || mayForge(h.name, in.Offset)) {
		st, err := statAt(h.fd, "")
		if err != nil {
			return 0, err
		}
		switch {
		case in.Offset < st.Size:
			needs = s.toOverwrite(&file{node: h.node, stat: st, fd: h.fd}, in.Offset)
		case !s.AddOnly:
		case in.Offset == st.Size:
			flags = unix.RWF_APPEND
		case s.toChange(&st) != save:
			flags, leavesGap = unix.RWF_APPEND, true
		}
	}
	if err = s.allow("write", h.place(), needs); err == nil && leavesGap {
		err = unix.Fallocate(h.fd, 0, int64(in.Offset)-1, 1) // unlike a truncation, it cannot cut what has come meanwhile
	}
	return flags, err
}

func (s *server) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	h := s.handles[in.Fh]
	return h.with(func(f *file) error {
		if h.walIndex() != nil {
			return unix.EOPNOTSUPP
		}
		verb, needs := "allocate", save
		if in.Mode&^unix.FALLOC_FL_KEEP_SIZE != 0 {
			verb, needs = "punch", s.toOverwrite(f, in.Offset)
		}
		if err := s.allow(verb, h.place(), needs); err != nil {
			return err
		}
		return unix.Fallocate(h.fd, in.Mode, int64(in.Offset), int64(in.Length))
	})
}

func (s *server) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	offset, err := unix.Seek(s.handles[in.Fh].content(), int64(in.Offset), int(in.Whence))
	out.Offset = uint64(offset)
	return fuse.ToStatus(err)
}

func (s *server) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	fd := s.handles[in.Fh].fd
	return fuse.ToStatus(s.stepAsideIfSlow(func() error { return flushToDisk(fd, in.FsyncFlags&1 != 0) }))
}

func (s *server) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return s.Fsync(cancel, in)
}

func flushToDisk(fd int, dataOnly bool) error {
	if dataOnly {
		return unix.Fdatasync(fd)
	}
	return unix.Fsync(fd)
}
