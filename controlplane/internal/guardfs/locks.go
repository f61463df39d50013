package guardfs

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// locker is one owner of record locks on a file. It has an opening of the real file to itself, so
// the kernel settles conflicts among the agent's processes and with the host's alike.
type locker struct {
	fd      int
	last    *handle // its locks end with this handle, if no close has ended them before
	waiting atomic.Int32
}

func (h *handle) locker(owner uint64) (*locker, error) {
	if l := h.open.lockers[owner]; l != nil {
		l.last = h
		return l, nil
	}
	// The owner may come back through another handle, and want the other kind of lock.
	fd, err := reopen(h.content(), unix.O_RDWR)
	if err != nil {
		if fd, err = reopen(h.content(), int(h.flags&passedFlags)); errors.Is(err, unix.EACCES) {
			fd, err = duplicate(h.content()) // its mode has changed since
		}
	}
	if err != nil {
		return nil, unix.ENOLCK
	}
	if h.open.lockers == nil {
		h.open.lockers = map[uint64]*locker{}
	}
	h.open.lockers[owner] = &locker{fd: fd, last: h}
	return h.open.lockers[owner], nil
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// unlock ends the owner's locks, but not one that another of its threads is waiting for.
func (o *openFile) unlock(owner uint64) {
	l := o.lockers[owner]
	if l == nil {
		return
	}
	_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	if l.waiting.Load() == 0 {
		closeFD(l.fd)
		delete(o.lockers, owner)
	}
}

func (s *server) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	s.handles[in.Fh].open.unlock(in.LockOwner)
	return fuse.OK
}

func (s *server) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	h := s.handles[in.Fh]
	if s.hostHasWALIndex(h) {
		out.Lk = fuse.FileLock{Start: in.Lk.Start, End: in.Lk.End, Typ: unix.F_WRLCK}
		return fuse.OK
	}
	var lock syscall.Flock_t
	in.Lk.ToFlockT(&lock)
	l, err := h.locker(in.Owner)
	if err == nil {
		err = syscall.FcntlFlock(uintptr(l.fd), unix.F_OFD_GETLK, &lock)
	}
	lock.Pid = 0
	out.Lk.FromFlockT(&lock)
	return fuse.ToStatus(err)
}

func (s *server) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status { return s.lock(nil, in) }

func (s *server) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status { return s.lock(cancel, in) }

// lock waits if there is a way to cancel. Whoever gains a lock must see what its last holder wrote.
func (s *server) lock(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	h := s.handles[in.Fh]
	l, err := &locker{fd: h.fd}, error(nil)
	if in.LkFlags&fuse.LK_FLOCK == 0 {
		if in.Lk.Typ != unix.F_UNLCK && s.hostHasWALIndex(h) {
			return fuse.EAGAIN
		}
		if l, err = h.locker(in.Owner); err != nil {
			return fuse.ToStatus(err)
		}
	}
	switch err = tryLock(l.fd, in); {
	case errors.Is(err, unix.EAGAIN) && cancel != nil:
		l.waiting.Add(1)
		defer l.waiting.Add(-1)
		s.stepAside()
		if err = awaitLock(cancel, l.fd, in); err == nil {
			s.expire(in.NodeId, 0, 0)
		}
	case err == nil && in.Lk.Typ != unix.F_UNLCK && h.walIndex() == nil:
		st, _ := statAt(h.fd, "")
		if h.open.readsCache() && !h.cacheHolds(&st) {
			s.stepAside()
			s.expire(in.NodeId, 0, 0)
		} else if h.described != st.version() {
			s.expireAttributes(in.NodeId)
		}
	}
	return fuse.ToStatus(err)
}

var flockOperations = map[uint32]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}

func tryLock(fd int, in *fuse.LkIn) error {
	if in.LkFlags&fuse.LK_FLOCK != 0 {
		return unix.Flock(fd, flockOperations[in.Lk.Typ]|unix.LOCK_NB)
	}
	var lock syscall.Flock_t
	in.Lk.ToFlockT(&lock)
	return syscall.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock)
}

// awaitLock tries again and again, since a call that blocks could not follow a signal to the agent.
func awaitLock(cancel <-chan struct{}, fd int, in *fuse.LkIn) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		select {
		case <-cancel:
			return unix.EINTR
		case <-time.After(pause):
		}
		if err := tryLock(fd, in); !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
}
