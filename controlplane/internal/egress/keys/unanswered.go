package keys

import (
	"context"
	"slices"
	"strconv"
	"sync"
)

const maxUnanswered = 1024

// unanswered is what the two sides of a session have asked each other, by id.
type unanswered struct {
	mutex     sync.Mutex
	requests  map[string]*request // the client's
	questions []question          // the server's, oldest first
	forgotten int64               // the highest id that was dropped to make room
	lingering *flight             // stands for the gated requests among those
}

type question struct{ key, method string }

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

// noteQuestion makes room by dropping the oldest, which is the least likely to get a reply.
func (s *session) noteQuestion(key, method string) {
	s.takeQuestion(key)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.questions = append(s.questions[max(0, len(s.questions)+1-maxUnanswered):], question{key, method})
}

func (s *session) takeQuestion(key string) (method string, asked bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	at := slices.IndexFunc(s.questions, func(q question) bool { return q.key == key })
	if at < 0 {
		return "", false
	}
	method = s.questions[at].method
	s.questions = slices.Delete(s.questions, at, at+1)
	return method, true
}
