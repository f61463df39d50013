package keys

import (
	"context"
	"strconv"
	"sync"
)

const maxUnanswered = 1024

// unanswered is what the two sides of a session have asked each other, by id.
type unanswered struct {
	mutex     sync.Mutex
	requests  map[string]*request // the client's
	questions map[string]string   // the server's: their methods
	forgotten int64               // the highest id that was dropped to make room
	lingering *flight             // stands for the gated requests among those
}

type request struct {
	flight *flight // nil for a free one
	// Some servers answer a cancellation with an error at once, while the call goes on. Most never answer it.
	cancelled bool
	isTask    bool // it has its answer, and the server is still at work
}

// flight is a gated request that the server has not finished.
type flight struct {
	what   string
	period *period
	undo   func() bool
}

// track has the server killed if the request outlasts its time.
func (s *session) track(what string, during *period) *flight {
	s.gated.Add(1)
	return &flight{what: what, period: during, undo: context.AfterFunc(during.cut, s.end)}
}

func (s *session) finish(f *flight) {
	f.undo()
	f.period.inFlight.Done()
	s.gated.Done()
}

func (s *session) giveUp(f *flight) {
	if f != nil {
		s.unknown(f.what)
		s.finish(f)
	}
}

// hasRoomFor refuses an id that may still get an answer: that of a ping could pass for the end of an order.
func (s *session) hasRoomFor(key string) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.requests) >= maxUnanswered {
		s.forgetAbandoned()
	}
	number, notNumber := strconv.ParseInt(key, 10, 64)
	return s.requests[key] == nil && len(s.requests) < maxUnanswered && (notNumber != nil || number > s.forgotten)
}

// forgetAbandoned keeps requests that nobody waits for from adding up over weeks. Clients count
// their ids up, so one number is enough to keep these from being used again.
func (s *session) forgetAbandoned() {
	for key, r := range s.requests {
		number, notNumber := strconv.ParseInt(key, 10, 64)
		if notNumber != nil || !r.cancelled && !r.isTask {
			continue
		}
		delete(s.requests, key)
		if s.forgotten = max(s.forgotten, number); s.lingering == nil {
			s.lingering = r.flight // so that the next closing still kills the server
		} else {
			s.giveUp(r.flight)
		}
	}
}

func (s *session) noteRequest(key string, f *flight) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.requests[key] = &request{flight: f}
}

func (s *session) noteCancelled(key string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if r := s.requests[key]; r != nil {
		r.cancelled = true
	}
}

func (s *session) noteAnswer(e envelope) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	key := idKey(e.ID)
	switch r := s.requests[key]; {
	case r == nil || r.flight == nil:
		delete(s.requests, key)
	case e.goesOn():
		r.isTask = true
	case !r.cancelled || e.Error == nil:
		delete(s.requests, key)
		s.finish(r.flight)
	}
}

// noteQuestion makes room by dropping any other, since nearly all of so many will never get a reply.
func (s *session) noteQuestion(key, method string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for other := range s.questions {
		if len(s.questions) < maxUnanswered {
			break
		}
		delete(s.questions, other)
	}
	s.questions[key] = method
}

func (s *session) takeQuestion(key string) (method string, asked bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	method, asked = s.questions[key]
	delete(s.questions, key)
	return method, asked
}
