package guardfs

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const maxWatched, maxKept = 4096, 64

// replaced helps with names whose file the host replaces again and again. After ESTALE the kernel
// looks a name up only once more, so the files that such a name then leads to are kept for a while.
// The kernel must not cache these names, or a kept file could be opened after it was replaced.
type replaced struct {
	watched map[place]bool
	kept    []keptFile
	until   time.Time
}

type keptFile struct {
	id uint64
	fd int
}

func (r *replaced) watch(at place) {
	if r.watched == nil || len(r.watched) == maxWatched {
		r.drop()
		r.watched = map[place]bool{}
	}
	r.watched[at], r.until = true, time.Now().Add(cacheFor)
}

func (r *replaced) drop() {
	for _, f := range r.kept {
		closeFD(f.fd)
	}
	*r = replaced{}
}

// keep is statAt, and keeps the file.
func (r *replaced) keep(folder int, name string) (stat, error) {
	fd, err := openPath(folder, name)
	if err != nil {
		return stat{}, err
	}
	if len(r.kept) == maxKept {
		closeFD(r.kept[0].fd)
		r.kept = r.kept[1:]
	}
	st, err := statAt(fd, "")
	r.kept = append(r.kept, keptFile{st.id(), fd})
	return st, err
}

// lost finds a file that is not at its name any more. The request may have come by that name, which
// the kernel has cached, so a file that is open is given only to a thread that comes again after ESTALE.
// That one has come through /proc/self/fd.
func (s *server) lost(n *node, thread uint32) (fd int, err error) {
	s.replaced.watch(n.place())
	if kept := slices.IndexFunc(s.replaced.kept, func(f keptFile) bool { return f.id == n.id }); kept >= 0 {
		return s.replaced.kept[kept].fd, nil
	} else if n.open == nil {
		return -1, unix.ESTALE
	}
	if told := slices.Index(n.open.toldStale, thread); told >= 0 {
		n.open.toldStale = slices.Delete(n.open.toldStale, told, told+1)
		return n.open.handles[0].fd, nil
	}
	n.open.toldStale = append(n.open.toldStale, thread)
	return -1, unix.ESTALE
}
