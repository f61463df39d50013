package keys

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/route"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/starter"
)

// session stands between one client and its server process.
type session struct {
	*mcp
	client *net.UnixConn
	server *starter.Server
	alive  context.Context
	end    context.CancelFunc
	gated  sync.WaitGroup
	left   atomic.Bool // the client has

	unanswered
}

func newSession(m *mcp, client *net.UnixConn, server *starter.Server) *session {
	s := &session{mcp: m, client: client, server: server}
	s.requests, s.forgotten = map[string]*request{}, math.MinInt64
	s.alive, s.end = context.WithCancel(context.Background())
	return s
}

func (s *session) run() {
	var reading sync.WaitGroup
	reading.Go(s.followClient)
	reading.Go(s.followServer)
	<-s.alive.Done()
	s.server.Kill()
	_ = s.client.SetDeadline(time.Now())
	reading.Wait()
	s.giveUp(s.lingering)
	for _, r := range s.requests {
		s.giveUp(r.flight)
	}
}

func (s *session) followClient() {
	messages := lines(s.client)
	for messages.Scan() && s.alive.Err() == nil {
		if len(bytes.TrimSpace(messages.Bytes())) > 0 {
			s.fromClient(messages.Bytes())
		}
	}
	if errors.Is(messages.Err(), bufio.ErrTooLong) {
		s.tooLong()
	}
	s.left.Store(true)
	// Servers end with their input, so it stays open while an order is on its way.
	time.AfterFunc(grace, s.end)
	go func() {
		s.gated.Wait()
		_ = s.server.Stdin.Close()
	}()
}

func (s *session) tooLong() {
	s.reject(nil, "a message that is too long", fmt.Sprintf("a message has at most %d MiB", maxMessage>>20))
}

func (s *session) reject(id jsontext.Value, what, reason string) {
	_, _ = s.client.Write(failure(id, s.refuse(what, gateclient.CauseBadRequest, reason).Reason))
}

func (s *session) fromClient(line []byte) {
	m, err := parse(line)
	switch {
	case err != nil:
		refused, _ := skim(line)
		if refused.Method == "" { // the id of a reply is the server's
			refused.ID = nil
		}
		s.reject(refused.ID, "a malformed message", err.Error())
	case m.Method == "":
		s.passReply(m)
	default:
		s.passRequest(m)
	}
}

func (s *session) passRequest(m message) {
	what, key, deny := m.Method, idKey(m.ID), failure
	free := slices.Contains(sessionMethods, m.Method)
	if m.Method == cancellation {
		s.noteCancelled(idKey(m.Params["requestId"]))
	}
	if m.ID != nil && !s.hasRoomFor(key) {
		s.reject(m.ID, cmp.Or(m.tool, what), fmt.Sprintf("each request needs an id of its own, and at most %d can be unanswered", maxUnanswered))
		return
	}
	var during *period
	if !free || m.steers || !s.gates.Check(global).Allow { // the session's own traffic is not worth a record
		if m.tool != "" {
			what, deny = m.tool, toolFailure
			free = slices.ContainsFunc(s.free, func(pattern string) bool { return route.Match(pattern, m.tool) })
		}
		var verdict gateclient.Verdict
		if during, verdict = s.admit(s.alive, what, !free || m.steers); !verdict.Allow {
			if m.ID != nil {
				_, _ = s.client.Write(deny(m.ID, fmt.Sprintf("%s is denied (%s): %s", what, verdict.Cause, verdict.Reason)))
			}
			return
		}
	}
	var f *flight
	if during != nil {
		f = s.track(what, during)
	}
	if m.ID != nil {
		s.noteRequest(key, f)
	} else if f != nil {
		defer s.finish(f)
	}
	_, _ = s.server.Stdin.Write(m.line())
}

// passReply drops a reply to a question that the client was never asked, such as roots/list.
func (s *session) passReply(m message) {
	method, asked := s.takeQuestion(idKey(m.ID))
	if !asked {
		return
	}
	line := message{ID: m.ID, Result: jsontext.Value("{}")}.line()
	if method != "ping" {
		if during, verdict := s.admit(s.alive, "reply to "+method, true); verdict.Allow {
			defer s.finish(s.track(method, during))
			line = m.line()
		} else {
			line = failure(m.ID, verdict.Reason)
		}
	}
	_, _ = s.server.Stdin.Write(line)
}

func (s *session) followServer() {
	defer s.end()
	messages := lines(s.server.Stdout)
	for messages.Scan() {
		e, err := skim(messages.Bytes())
		if err != nil || !e.isMessage() { // a stray line of the server's log, which may hold the key
			continue
		}
		if e.Method == "roots/list" {
			go func() { _, _ = s.server.Stdin.Write(message{ID: e.ID, Result: jsontext.Value(noRoots)}.line()) }()
			continue
		}
		if e.ID != nil && e.Method != "" {
			s.noteQuestion(idKey(e.ID), e.Method)
		} else if e.ID != nil {
			s.noteAnswer(e)
		}
		_, _ = s.client.Write(append(s.withoutKeys(&s.secrets, "a message", messages.Bytes()), '\n')) // over the line's own end
	}
	if errors.Is(messages.Err(), bufio.ErrTooLong) {
		s.tooLong()
	} else if s.alive.Err() == nil && !s.left.Load() && s.gates.Check(global).Allow {
		s.record("the server has ended; to see why, run its command as its user", false, causeFailed, 0)
	}
}
