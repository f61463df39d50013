package keys

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
)

const (
	maxConnections = 256
	maxRefusing    = 8
	// A connection gives way after this many bytes. A small piece counts for more, since it is a whole request or answer.
	workPerTurn, leastWork = 128 << 10, 4 << 10
)

// limited refuses connections past the limit at once, where a queue would leave them hanging.
type limited struct {
	net.Listener
	guard *guard
	open  atomic.Int32
}

func (l *limited) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		} else if err != nil { // out of memory, say, for which package http would stop serving for good
			time.Sleep(10 * time.Millisecond)
			continue
		}
		if l.open.Load() < maxConnections {
			l.open.Add(1)
			return &counted{Conn: conn, closed: sync.OnceFunc(func() { l.open.Add(-1) })}, nil
		}
		line := verdictLine(l.guard.refuse("one connection too many", gateclient.CauseBusy, fmt.Sprintf("an API takes %d connections at a time", maxConnections)))
		l.guard.refuseLater(conn, func() {
			_, _ = conn.Read(make([]byte, 4096))
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(line), line)
		})
	}
}

// refuseLater gives refuse the time to read the request first, since clients drop an answer that
// comes before it. In a flood it hardly waits.
func (g *guard) refuseLater(conn net.Conn, refuse func()) {
	within := func(patience time.Duration) {
		defer g.refusing.Add(-1)
		_ = conn.SetReadDeadline(time.Now().Add(patience))
		refuse()
		_ = conn.Close()
	}
	if g.refusing.Add(1) <= maxRefusing {
		go within(grace)
	} else {
		within(10 * time.Millisecond)
	}
}

type counted struct {
	net.Conn
	closed func()
	work   atomic.Int64 // since its last turn
}

func (c *counted) Read(piece []byte) (int, error)  { return c.moved(c.Conn.Read(piece)) }
func (c *counted) Write(piece []byte) (int, error) { return c.moved(c.Conn.Write(piece)) }

func (c *counted) moved(size int, err error) (int, error) {
	if c.work.Add(max(int64(size), leastWork)) >= workPerTurn {
		c.work.Store(0)
		awake.GiveWay()
	}
	return size, err
}

func (c *counted) Close() error {
	c.closed()
	return c.Conn.Close()
}
