package gateclient

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
)

// link is one connection to the server.
type link struct {
	*net.UnixConn
	replies *bufio.Reader
	waiting awake.Waiter
}

// dial waits for room in the queue of a server that is flooded with connections.
func dial(socket string, deadline time.Time) (*link, error) {
	if err := CheckSocketPath(socket); err != nil {
		return nil, err
	}
	for {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		if err == nil {
			return &link{UnixConn: conn, replies: bufio.NewReaderSize(conn, MaxLine+1)}, nil
		} else if !errors.Is(err, syscall.EAGAIN) || time.Now().After(deadline) {
			return nil, err
		}
		time.Sleep(time.Millisecond)
	}
}

// CheckSocketPath names the cause where the kernel would say "invalid argument".
func CheckSocketPath(socket string) error {
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(socket) > limit {
		return fmt.Errorf("the socket's path has %d bytes, and Linux takes %d at most", len(socket), limit)
	}
	return nil
}

// exchange takes an allow in its one spelling only.
func (l *link) exchange(request string, deadline time.Time, watching bool) (Verdict, error) {
	if err := l.SetDeadline(deadline); err != nil {
		return Verdict{}, err
	}
	if request != "" {
		// A server that turns a connection away says why first, so read even if this fails.
		_, _ = l.Write([]byte(request))
	}
	line, err := l.readLine()
	if err != nil {
		return Verdict{}, err
	}
	if string(line) == Allowed && !watching {
		return Verdict{Allow: true}, nil
	}
	var verdict Verdict
	switch err := json.Unmarshal(line, &verdict); {
	case err == nil && !verdict.Allow && verdict.Cause != "":
	case watching && string(line) == fmt.Sprintf(watchAllowed, verdict.Closings, verdict.Stops):
	default:
		return Verdict{}, errors.New("broken reply, or one of another version")
	}
	return verdict, nil
}

func (l *link) readLine() (line []byte, err error) {
	read := func() { line, err = l.replies.ReadSlice('\n') }
	l.waiting.Wait(func() bool {
		if !awake.Readable(l) {
			return false
		}
		read()
		return true
	}, read)
	return line, err
}
