package guardfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const maxTransfer = 512 << 10

type buffers struct{ request, reply [maxTransfer + 4096]byte }

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

func (s *server) connect() error {
	s.protocol = fuse.NewProtocolServer(s, &fuse.MountOptions{
		MaxWrite: maxTransfer, MaxBackground: 64, EnableLocks: true,
		ExtraCapabilities:    fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DONT_MASK,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH, // the kernel would write without asking
		Logger:               log.New(io.Discard, "", 0),
		PanicHandler:         func(cause any) fuse.Status { panic(cause) },
	})
	return unix.SetNonblock(s.device, true)
}

// serve answers requests until one steps aside, or the mount is gone.
func (s *server) serve() {
	b := spareBuffers.Get().(*buffers)
	defer spareBuffers.Put(b)
	for turn := s.turn.Load(); turn == s.turn.Load(); {
		size, err := s.receive(b.request[:])
		if errors.Is(err, unix.ENODEV) {
			s.ended <- nil
			return
		} else if err != nil {
			s.ended <- fmt.Errorf("serving %s: %w", s.Path, err)
			return
		}
		s.progress.Add(1)
		if size, _ = s.protocol.HandleRequest([][]byte{b.request[:size]}, [][]byte{b.reply[:]}); size > 0 {
			_, _ = unix.Write(s.device, b.reply[:size]) // fails if the caller or the mount has gone
		}
		if turn == s.turn.Load() {
			s.progress.Add(1)
		}
	}
}

func (s *server) receive(request []byte) (size int, err error) {
	arrived := func() bool {
		if s.replaced.watched != nil && time.Now().After(s.replaced.until) {
			s.replaced.drop()
		}
		size, err = unix.Read(s.device, request)
		return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT)
	}
	s.waiter.Wait(arrived, func() {
		for !arrived() {
			s.sleep()
		}
	})
	return size, err
}

// sleep waits for a request, or until the kept files can go.
func (s *server) sleep() {
	timeout := -1
	if s.replaced.watched != nil {
		timeout = int(cacheFor.Milliseconds())
	}
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.device), Events: unix.POLLIN}}, timeout)
}

// stepAside passes the turn on, for a request that may wait for long. From then on that request
// may use only what it has in hand.
func (s *server) stepAside() {
	s.progress.Add(1)
	s.turn.Add(1)
	go s.serve()
}

// stepAsideIfSlow is for work that is mostly over before another thread could take the turn.
func (s *server) stepAsideIfSlow(work func() error) error {
	passed := make(chan struct{})
	timer := time.AfterFunc(time.Millisecond, func() {
		s.stepAside()
		close(passed)
	})
	err := work()
	if !timer.Stop() {
		<-passed
	}
	return err
}

// expireAttributes makes the kernel ask again for a file's size and times.
func (s *server) expireAttributes(id uint64) { s.expire(id, -1, 0) }

// expire also drops cached content, to the end if length is 0. That waits for reads under way,
// so the caller must have stepped aside.
func (s *server) expire(id uint64, offset, length int64) {
	type notice struct {
		fuse.OutHeader
		fuse.NotifyInvalInodeOut
	}
	message, _ := binary.Append(nil, binary.NativeEndian, notice{
		fuse.OutHeader{Length: uint32(binary.Size(notice{})), Status: -fuse.NOTIFY_INVAL_INODE},
		fuse.NotifyInvalInodeOut{Ino: id, Off: offset, Length: length}})
	_, _ = unix.Write(s.device, message) // fails if nothing is cached
}
