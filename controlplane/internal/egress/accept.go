package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
)

const (
	maxConnections = 1024 // outgoing, and as many to published ports
	drainLimit     = 2 * time.Second
	dialLimit      = 30 * time.Second
)

// limit counts what is in use, and never waits.
type limit chan struct{}

func (l limit) take() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l limit) release() { <-l }

// resetOnClose makes a cut look like one, even if it is the kernel that closes the socket after our death.
func resetOnClose(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		err = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	return err
}

// preparation sets a new socket's options. A listener's connections inherit them as they are made.
type preparation func(_, _ string, raw syscall.RawConn) error

func listen(address string, prepare preparation) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: prepare}
	config.SetMultipathTCP(false) // steer takes plain TCP only
	listener, err := config.Listen(context.Background(), "tcp", address)
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

// Serve needs no privilege, and never returns.
func (n *Namespace) Serve(gates *permit.Gates) {
	n.gates = gates
	for _, listener := range n.published {
		go n.accept(listener, n.incoming, n.letIn)
	}
	_ = n.inside(func() error {
		for _, listener := range n.listeners {
			go n.accept(listener, n.outgoing, n.connect)
		}
		return nil
	})
	n.answerDatagrams()
}

// catchLoopback takes a port on the agent's loopback to which a name leads, unless the agent has it.
func (n *Namespace) catchLoopback(target netip.AddrPort) {
	_ = n.inside(func() error {
		listener, err := n.listenBeside(target, resetOnClose)
		if err == nil {
			n.listeners = append(n.listeners, listener)
			go n.accept(listener, n.outgoing, n.connect)
		}
		return err
	})
}

// Drain waits a little for what an agent sent just before its end. The gates count as ever.
func (n *Namespace) Drain() {
	for limit := time.Now().Add(drainLimit); time.Now().Before(limit); time.Sleep(time.Millisecond) {
		var waiting bool
		_ = n.inside(func() error {
			waiting = slices.ContainsFunc(n.listeners, func(l *net.TCPListener) bool { return awake.Readable(l) })
			return nil
		})
		if !waiting && len(n.outgoing)+len(n.incoming) == 0 {
			return
		}
	}
}

func (n *Namespace) accept(listener *net.TCPListener, open limit, serve func(*net.TCPConn)) {
	for {
		conn, err := listener.AcceptTCP()
		switch {
		case err != nil: // out of descriptors or memory
			time.Sleep(10 * time.Millisecond)
		case open.take():
			go func() {
				defer open.release()
				serve(conn)
				_ = conn.Close()
			}()
		default:
			n.refuse(fmt.Sprintf("connect past the limit of %d connections", cap(open)), causeBusy, "")
			_ = conn.Close()
		}
	}
}

func targetOf(conn net.Conn) netip.AddrPort {
	target := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(target.Addr().Unmap().WithZone(""), target.Port())
}

func dial(ctx context.Context, target netip.AddrPort, prepare preparation) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: dialLimit, Control: prepare}
	conn, err := dialer.DialContext(ctx, "tcp", target.String()) // DialTCP would bind first, and so use up the ports
	tcp, _ := conn.(*net.TCPConn)
	return tcp, err
}
