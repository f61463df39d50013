package timeline

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
)

// maxLine bounds memory. No line of ours comes near it.
const maxLine = 64 << 10

// source is a file of lines that grows at its end, and may be moved aside for a new one. It is read
// without a lock, so that no reader can hold up a writer. A line counts once it has its end.
type source struct {
	path      string
	olderPath string // where it is moved, or ""
	parse     func(line []byte, in *file) (activity.Event, bool)
	now       *file // nil until there is one
	err       error
}

type file struct {
	*os.File
	info fs.FileInfo
	next int64 // where reading forward goes on
	// continues is set if the file before this one is read too, so that nothing was dropped between them.
	continues bool
	lastTime  time.Time // of the last event read from it
}

func (s *source) open(path string) *file {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		s.fail(&fs.PathError{Op: "open", Path: path, Err: err})
		return nil
	}
	f := &file{File: os.NewFile(uintptr(fd), path)}
	if f.info, err = f.Stat(); err != nil {
		s.fail(err)
		f.close()
		return nil
	}
	return f
}

func (s *source) fail(err error) {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
		s.err = cmp.Or(s.err, err)
	}
}

func (f *file) is(other *file) bool {
	return f != nil && other != nil && os.SameFile(f.info, other.info)
}

func (f *file) close() {
	if f != nil {
		_ = f.Close()
	}
}

// forward yields the lines that have not been read yet, oldest first.
func (s *source) forward(yield func([]byte, *file) bool) {
	newer := s.openNewest()
	if newer == nil || newer.is(s.now) {
		newer.close()
		s.readOn(s.now, yield)
		return
	}
	last := s.now
	defer last.close()
	s.now = newer
	older := s.openOlder()
	defer older.close()
	_ = s.readOn(last, yield) && (older.is(last) || s.readOn(older, yield)) && s.readOn(newer, yield)
}

// openNewest finds only the older file between the two steps of moving one aside.
func (s *source) openNewest() *file {
	if f := s.open(s.path); f != nil {
		return f
	}
	return s.open(s.olderPath)
}

func (s *source) openOlder() *file {
	older := s.open(s.olderPath)
	if s.now.continues = older != nil && !older.is(s.now); !s.now.continues {
		older.close()
		return nil
	}
	return older
}

func (s *source) readOn(f *file, yield func([]byte, *file) bool) bool {
	if f == nil {
		return true
	}
	info, err := f.Stat()
	if s.fail(err); err != nil || info.Size() == f.next {
		return true
	} else if info.Size() < f.next {
		f.next = 0 // someone emptied it
	}
	for lines := bufio.NewReaderSize(io.NewSectionReader(f, f.next, info.Size()-f.next), maxLine); ; {
		line, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			s.fail(err)
			return true
		}
		f.next += int64(len(line))
		if !yield(line, f) {
			return false
		}
	}
}

// backward yields all lines, newest first, and reads no more than it is asked for.
// Reading forward then goes on with what is newer.
func (s *source) backward(yield func([]byte, *file) bool) {
	var older *file
	defer func() { older.close() }()
	if s.now = s.openNewest(); s.now != nil && s.readBack(s.now, func() { older = s.openOlder() }, yield) && older != nil {
		s.readBack(older, func() {}, yield)
	}
}

// readBack calls atStart before it yields the file's first line.
func (s *source) readBack(f *file, atStart func(), yield func([]byte, *file) bool) bool {
	var rest []byte // read, and not yet yielded
	for start, step := f.info.Size(), int64(512); ; step = min(2*step, maxLine) {
		block := make([]byte, min(step, start), min(step, start)+int64(len(rest)))
		start -= int64(len(block))
		if _, err := f.ReadAt(block, start); err != nil {
			s.fail(err)
			return true
		}
		if rest = append(block, rest[:min(len(rest), maxLine)]...); f.next == 0 {
			if rest = rest[:bytes.LastIndexByte(rest, '\n')+1]; len(rest) > 0 {
				f.next = start + int64(len(rest))
			}
		}
		if start == 0 {
			atStart()
		}
		for len(rest) > 0 {
			begin := bytes.LastIndexByte(rest[:len(rest)-1], '\n') + 1
			if begin == 0 && start > 0 {
				break
			}
			if !yield(rest[begin:], f) {
				return false
			}
			rest = rest[:begin]
		}
		if start == 0 {
			return true
		}
	}
}
