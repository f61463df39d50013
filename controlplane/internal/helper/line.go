// Package helper starts the processes that serve a confined agent, and keeps in touch with them.
package helper

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// A message on a line is one of these letters. Only a failure has more: its text.
const (
	beat    = "b" // alive, or ready
	done    = "d" // about to exit, in good order
	failure = "f"
	started = "s" // to the helper: the agent starts
)

const (
	// BeatEvery is the longest that a helper goes without a beat.
	BeatEvery = 500 * time.Millisecond
	// silence is how long it may miss them before the run ends.
	silence = 1650 * time.Millisecond
)

// Line joins a helper and whoever watches it.
type Line struct{ *net.UnixConn }

// Pair is the two ends of a connection that keeps messages apart.
func Pair() (near, far *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "line"), os.NewFile(uintptr(fds[1]), "line"), nil
}

// Connect takes over one end of a Pair.
func Connect(end *os.File) (Line, error) {
	defer func() { _ = end.Close() }()
	conn, err := net.FileConn(end)
	if err != nil {
		return Line{}, err
	}
	if local, ok := conn.(*net.UnixConn); ok {
		return Line{local}, nil
	}
	return Line{}, errors.Join(unix.ENOTSOCK, conn.Close())
}

// Send sends a message with copies of up to two files.
func (l Line) Send(message []byte, files ...*os.File) error {
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	_, _, err := l.WriteMsgUnix(message, unix.UnixRights(fds...), nil)
	return err
}

// Receive is the reverse of Send.
func (l Line) Receive() (message []byte, files []*os.File, err error) {
	message, rights := make([]byte, 4096), make([]byte, unix.CmsgSpace(8))
	n, size, _, _, err := l.ReadMsgUnix(message, rights)
	if err != nil || n == 0 {
		return nil, nil, cmp.Or(err, io.EOF)
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:size])
	for _, control := range controls {
		fds, _ := unix.ParseUnixRights(&control)
		for _, fd := range fds {
			_ = unix.SetNonblock(fd, true) // so that closing it ends a read or a write
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return message[:n], files, nil
}

// AwaitReady waits for the first beat. No agent runs yet, so a busy host may take its time.
func (l Line) AwaitReady() error {
	_ = l.SetReadDeadline(time.Now().Add(30 * time.Second))
	if message, _, err := l.Receive(); string(message) != beat {
		return trouble(message, err)
	}
	return nil
}

// Beat waits while nobody listens, as when a run waits for its gates.
func (l Line) Beat() { _, _ = l.Write([]byte(beat)) }

// Report is a helper's last word.
func (l Line) Report(err error) {
	message := done
	if err != nil {
		message = failure + err.Error()
	}
	_ = l.SetWriteDeadline(time.Now().Add(silence))
	_, _ = l.Write([]byte(message))
}

// Started tells a helper that the agent starts.
func (l Line) Started() error {
	_, err := l.Write([]byte(started))
	return err
}

// AwaitEnd returns when the run is over, or its processes have died.
func (l Line) AwaitEnd(onStart func()) {
	for message := make([]byte, 1); ; onStart() {
		if _, err := l.Read(message); err != nil {
			return
		}
	}
}

// Watch returns an error as soon as the helper fails, dies or falls silent, and nil if it is done.
func (l Line) Watch() error {
	_ = l.SetReadDeadline(time.Time{})
	silent := watch.NewDeadline(silence, func() { _ = l.SetReadDeadline(time.Now()) })
	defer silent.Stop()
	for message := make([]byte, 4096); ; silent.Renew() {
		switch n, err := l.Read(message); string(message[:max(0, n)]) {
		case beat:
		case done:
			return nil
		default:
			return trouble(message[:max(0, n)], err)
		}
	}
}

func trouble(message []byte, err error) error {
	switch {
	case len(message) > 1:
		return errors.New(string(message[1:]))
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("it has fallen silent")
	case err == nil || errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET):
		return errors.New("it has died")
	}
	return err
}
