package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
)

const (
	chunkSize  = 512 << 10
	bulkSize   = 64 << 10    // a piece this large is taken for the start of many
	afterBreak = time.Second // for what the peer said before it broke off
	probeEvery = 2 * time.Second
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// relay is one connection, which lasts no longer than one period of its gates. Only its receiving
// half runs on another goroutine.
type relay struct {
	gates   *permit.Gates
	what    string
	period  permit.Period
	unwatch func() bool

	sockets  []*net.TCPConn
	received chan error
	sentAll  atomic.Bool
}

func newRelay(gates *permit.Gates, what string, period permit.Period) *relay {
	return &relay{gates: gates, what: what, period: period}
}

// allow records the decision to connect, which Begin made after the connection came.
func (r *relay) allow() bool {
	decision := controlplane.Decision{Allow: true, Cause: controlplane.CauseGranted}
	if r.period.Err() != nil {
		decision = r.period.Check()
	}
	r.gates.Record(activity.Event{Kind: activity.Host, What: r.what, Allow: decision.Allow, Cause: decision.Cause, Needs: r.period.Needs})
	return decision.Allow
}

// dial returns nil if it may not connect, or cannot.
func (r *relay) dial(target netip.AddrPort) *net.TCPConn {
	if !r.allow() {
		return nil
	}
	server, _ := dial(r.period, target, resetOnClose)
	return server
}

// switchTo is for a name that came after the connection was made without one.
func (r *relay) switchTo(what string, period permit.Period) {
	r.what, r.period = what, period
	if r.unwatch != nil && r.unwatch() {
		r.unwatch = context.AfterFunc(period, r.cut)
	}
}

func (r *relay) cut() {
	for _, socket := range r.sockets {
		_ = socket.Close()
	}
}

// close records a connection that a closing has cut.
func (r *relay) close() {
	r.cut()
	if r.unwatch != nil && !r.unwatch() {
		r.gates.Record(activity.Event{Kind: activity.Host, What: r.what + " (cut)", Cause: r.period.Check().Cause, Needs: r.period.Needs})
	}
}

// receive starts to pass on what the peer says.
func (r *relay) receive(agent, peer *net.TCPConn) {
	r.sockets, r.received = []*net.TCPConn{agent, peer}, make(chan error, 1)
	r.unwatch = context.AfterFunc(r.period, r.cut)
	go func() {
		err := pump(peer, func(chunk []byte) error {
			_, err := agent.Write(chunk)
			if err == nil && len(chunk) >= bulkSize {
				_, err = io.CopyN(agent, peer, 64*chunkSize) // bulk: spliced, with no copy
			}
			return err
		})
		// If a write of ours was the one to be told of a reset, the read saw a clean end.
		if errors.Is(err, io.EOF) && (isConnected(peer) || r.sentAll.Load()) {
			err = agent.CloseWrite()
		}
		if err != nil {
			r.cut()
		}
		r.received <- err
	}()
}

func isConnected(socket *net.TCPConn) (connected bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, err := unix.Getpeername(int(fd))
			connected = err == nil
		})
	}
	return connected
}

// send decides after the bytes were read, so none passes that was sent after a closing. They are
// copied and never spliced, since the agent could change spliced pages after the decision.
func (r *relay) send(peer *net.TCPConn, chunk []byte) error {
	if !r.period.Check().Allow {
		return net.ErrClosed
	}
	_, err := peer.Write(chunk)
	return err
}

// run relays until both sides have finished, beginning with bytes that were read already.
func (r *relay) run(agent, peer *net.TCPConn, first []byte) {
	if r.received == nil {
		r.receive(agent, peer)
	}
	var err error
	if len(first) > 0 {
		err = r.send(peer, first)
	}
	if err == nil {
		err = pump(agent, func(chunk []byte) error { return r.send(peer, chunk) })
	}
	// A killed agent's sockets close as if it had finished, so an end needs a decision too.
	if errors.Is(err, io.EOF) && r.period.Check().Allow {
		r.sentAll.Store(true)
		err = peer.CloseWrite()
	}
	if err != nil {
		_ = agent.SetWriteDeadline(time.Now().Add(afterBreak))
		if isConnected(peer) {
			r.cut()
		}
	}
	if errors.Join(err, r.awaitReceived(agent, peer)) == nil {
		_, _ = agent.SetLinger(-1), peer.SetLinger(-1) // what is still queued must arrive
	}
}

// awaitReceived gives up once the agent's socket is gone, which only a probe shows. A peer that
// hangs would otherwise keep one of the agent's connections for good.
func (r *relay) awaitReceived(agent, peer *net.TCPConn) error {
	for {
		select {
		case err := <-r.received:
			return err
		case <-time.After(probeEvery):
		}
		_ = agent.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: probeEvery, Interval: probeEvery})
		if !isConnected(agent) {
			_ = peer.SetLinger(-1)
			r.cut()
		}
	}
}

// pump hands on each chunk as it comes, until the end. An idle connection holds no buffer.
func pump(from *net.TCPConn, pass func([]byte) error) error {
	raw, err := from.SyscallConn()
	for err == nil {
		var chunk *[chunkSize]byte
		var size int
		var readErr error
		if err := raw.Read(func(fd uintptr) bool {
			chunk = chunks.Get().(*[chunkSize]byte)
			if size, readErr = unix.Read(int(fd), chunk[:]); size <= 0 {
				chunks.Put(chunk)
			}
			return !errors.Is(readErr, unix.EAGAIN)
		}); err != nil || size <= 0 {
			return cmp.Or(err, readErr, io.EOF)
		}
		err = pass(chunk[:size])
		if chunks.Put(chunk); size >= bulkSize {
			awake.GiveWay()
		}
	}
	return err
}
