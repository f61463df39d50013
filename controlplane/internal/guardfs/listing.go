package guardfs

import (
	"io"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// listing is how far an open folder has been read.
type listing struct {
	offset         uint64
	buffer, unsent []byte
}

// entries tells whether to list an unchanged folder again. That renews the attributes of all its
// files in one request, which is in vain if the kernel has just got them, as under git status.
type entries struct {
	listed, described int
	since             time.Time // from when described counts
}

func (e *entries) areFresh() bool {
	return time.Since(e.since) < cacheFor && e.described > e.listed/2
}

func (e *entries) describeOne() {
	if now := time.Now(); now.Sub(e.since) >= cacheFor {
		e.described, e.since = 0, now
	}
	e.described++
}

func (s *server) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f, err := s.byName(in.NodeId, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return fuse.ToStatus(err)
	}
	s.newHandle(&f, unix.O_RDONLY, out)
	out.OpenFlags = fuse.FOPEN_CACHE_DIR
	// A filesystem that keeps no birth time may not keep a folder's other times either.
	if f.cacheHolds(&f.stat) && f.Mask&unix.STATX_BTIME != 0 && f.entries.areFresh() {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	} else {
		*f.entries = entries{since: time.Now()}
	}
	return fuse.OK
}

func (s *server) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	h := s.handles[in.Fh]
	l := &h.listing
	if l.buffer == nil {
		l.buffer = make([]byte, 4096)
	}
	if in.Offset != l.offset {
		if _, err := unix.Seek(h.fd, int64(in.Offset), io.SeekStart); err != nil {
			return fuse.ToStatus(err)
		}
		l.offset, l.unsent = in.Offset, nil
	}
	for {
		if len(l.unsent) == 0 {
			size, err := unix.Getdents(h.fd, l.buffer)
			if size <= 0 {
				return fuse.ToStatus(err)
			}
			l.unsent = l.buffer[:size]
		}
		var entry fuse.DirEntry
		size := entry.Parse(l.unsent)
		found := out.AddDirLookupEntry(entry)
		if found == nil {
			return fuse.OK
		}
		l.offset, l.unsent = entry.Off, l.unsent[size:]
		h.entries.listed++
		h.entries.described++
		if at := (place{h.id, entry.Name}); at.name != "." && at.name != ".." && !s.enterPinned(at, found) {
			_ = s.lookUp(h.fd, at, found) // the name is listed all the same
		}
	}
}
