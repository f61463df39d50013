// Package server answers questions about the gates over a Unix socket. It never writes state.
package server

import (
	"bufio"
	"errors"
	"net"
	"runtime"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/toolmap"
)

// Limits keep one user from starving another.
type Limits struct {
	PerUser, Total int           // connections
	Idle           time.Duration // to send a whole request, and to take its reply
}

// DefaultLimits are those of control-gate serve.
var DefaultLimits = Limits{PerUser: 128, Total: 1024, Idle: 30 * time.Second}

// Server answers for one install.
type Server struct {
	root    layout.Root
	idle    time.Duration
	tools   toolmap.File
	queues  [controlplane.Positive + 1]queue // by set of gates
	guests  guests
	changes changes
}

// New prepares a server.
func New(root layout.Root, limits Limits) *Server {
	return &Server{
		root: root, idle: limits.Idle, tools: toolmap.File{Root: root},
		guests:  guests{limits: limits, byUser: map[uint32][]*net.UnixConn{}},
		changes: changes{root: root, listeners: map[chan reading]bool{}},
	}
}

// Serve answers until the listener is closed.
func (s *Server) Serve(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors or memory, which passes
			continue
		}
		leave, err := s.guests.admit(conn)
		if err != nil {
			// The buffer of a new connection is empty, so this cannot block.
			_, _ = conn.Write(encode(deny(gateclient.CauseBusy, err.Error())))
			_ = conn.Close()
			continue
		}
		go func() {
			defer leave()
			s.converse(conn)
		}()
	}
}

func (s *Server) converse(conn *net.UnixConn) {
	requests := bufio.NewReaderSize(conn, gateclient.MaxLine+1)
	for conn.SetDeadline(time.Now().Add(s.idle)) == nil {
		line, err := requests.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			s.refuseLongLine(conn, requests)
			continue
		} else if err != nil {
			if len(line) > 0 { // a request that was cut off may have lost a gate
				_, _ = conn.Write(encode(deny(gateclient.CauseBadRequest, "the request has no line end")))
			}
			return
		}
		verdict, watched := s.answer(string(line))
		if _, err := conn.Write(encode(verdict)); err != nil {
			return
		}
		if watched != 0 {
			s.follow(conn, watched, verdict)
			return
		}
		if requests.Buffered() > 0 {
			runtime.Gosched() // a client that sends without waiting takes turns with the others
		}
	}
}

// refuseLongLine skips the rest of the line, so that its tail is not taken for a request.
func (s *Server) refuseLongLine(conn *net.UnixConn, requests *bufio.Reader) {
	_, _ = conn.Write(encode(deny(gateclient.CauseBadRequest, "the request has more than 4,096 bytes")))
	for err := bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); runtime.Gosched() {
		if _, err = requests.ReadSlice('\n'); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			_ = conn.Close()
		}
	}
}

// follow sends a verdict at each change and each beat, every one from a reading made for it.
func (s *Server) follow(conn *net.UnixConn, gates controlplane.Set, last gateclient.Verdict) {
	readings := make(chan reading, 1)
	defer s.changes.subscribe(readings)()
	for next := range readings {
		if verdict := gateclient.VerdictOf(next.state.Decide(gates)); next.beat || verdict != last {
			_ = conn.SetWriteDeadline(time.Now().Add(s.idle))
			if _, err := conn.Write(encode(verdict)); err != nil {
				return
			}
			last = verdict
		}
	}
}
