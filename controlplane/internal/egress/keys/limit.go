package keys

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
)

const maxConnections = 256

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
			return counted{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
		}
		line := verdictLine(l.guard.refuse("one connection too many", gateclient.CauseBusy, fmt.Sprintf("an API takes %d connections at a time", maxConnections)))
		_ = conn.SetDeadline(time.Now().Add(10 * time.Millisecond))
		_, _ = conn.Read(make([]byte, 4096)) // clients drop an answer that comes before their request
		_ = conn.SetDeadline(time.Time{})
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(line), line)
		_ = conn.Close()
	}
}

type counted struct {
	net.Conn
	closed func()
}

func (c counted) Close() error {
	c.closed()
	return c.Conn.Close()
}
