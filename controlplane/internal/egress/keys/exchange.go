package keys

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/route"
)

var errClosed = errors.New("a gate has closed")

// exchange is one admitted request and its answer. It stands in for http.Transport, which repeats
// a request that it takes for harmless.
type exchange struct {
	api      *api
	route    route.Route
	body     []byte
	streamed bool    // the body is passed on as it comes
	period   *period // nil if the request is free

	cut      context.Context // ends the exchange
	cutNow   context.CancelFunc
	agent    context.Context
	undo     []func() bool
	link     *link
	response *http.Response
	written  atomic.Bool // the whole request
	answered bool        // the whole answer has been read
	reusable bool
}

// begin returns the function that ends the exchange. A gated request outlives its agent for a
// while, since on_close must not overtake it.
func (x *exchange) begin(agent context.Context) (end func()) {
	x.agent = agent
	if x.period == nil {
		x.cut, x.cutNow = context.WithCancel(agent)
	} else {
		x.cut, x.cutNow = context.WithCancel(x.period.cut)
		x.when(agent, func() { time.AfterFunc(grace, x.cutNow) })
	}
	return func() {
		for _, undo := range x.undo {
			x.reusable = undo() && x.reusable
		}
		x.cutNow()
		if x.streamed && x.response != nil && !x.answered { // the server would first wait for the body's end
			_ = agent.Value(connKey{}).(net.Conn).Close()
		}
		if x.link != nil {
			x.api.upstream.release(x.link, x.reusable && x.answered && x.written.Load())
		}
		if x.period != nil {
			if x.link != nil && (!x.answered || x.response.StatusCode >= 500) { // a gateway may give up on an order that still arrives
				x.api.unknown(x.route.String())
			}
			x.period.inFlight.Done()
		}
	}
}

func (x *exchange) when(ctx context.Context, then func()) {
	x.undo = append(x.undo, context.AfterFunc(ctx, then))
}

// mayGoOn is the fresh decision for bytes that have just been read from the agent.
func (x *exchange) mayGoOn() bool {
	if x.period == nil {
		return x.api.gates.Check(global).Allow
	}
	return x.period.open.Check().Allow
}

// RoundTrip sends the request once.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	u := x.api.upstream
	link := u.kept()
	if link == nil {
		var err error
		if link, err = u.dial(x.cut); err != nil {
			return nil, err
		}
		if !x.mayGoOn() {
			u.release(link, false)
			return nil, errClosed
		}
	}
	x.link = link
	x.when(x.cut, link.cut)
	u.address(r, x.route)
	if x.streamed {
		r.Body = io.NopCloser(checked{r.Body, x})
		go x.send(r)
	} else {
		if len(x.body) > 0 {
			r.Body = io.NopCloser(bytes.NewReader(x.body))
		}
		x.send(r)
	}
	response, err := link.readAnswer(r)
	if err != nil {
		return nil, err
	}
	u.secrets.hideInHeader(response.Header)
	upgraded := response.StatusCode == http.StatusSwitchingProtocols
	if upgraded && r.Header["Upgrade"] == nil {
		return nil, errNoAnswer
	}
	if upgraded || strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		x.when(x.agent, x.cutNow) // a stream has no end to wait for
		if x.period != nil {
			x.when(x.period.open.Context, x.cutNow)
		}
	}
	x.response, x.reusable, response.Body = response, !response.Close && !upgraded, answerBody{response.Body, x}
	if upgraded {
		response.Body = tunnel{link.reader, x}
	}
	return response, nil
}

func (x *exchange) send(r *http.Request) {
	x.written.Store(x.link.write(r) == nil)
}

func (x *exchange) fail(w http.ResponseWriter, _ *http.Request, err error) {
	if decision := x.api.gates.Check(x.api.needs); errors.Is(err, errClosed) && !decision.Allow {
		answer(w, http.StatusForbidden, x.api.decided(x.route.String(), decision, x.api.needs))
	} else if x.link == nil {
		answer(w, http.StatusBadGateway, x.api.refuse(x.route.String(), gateclient.CauseNoAnswer, "nothing was sent: "+err.Error()))
	} else {
		answer(w, http.StatusBadGateway, gateclient.Verdict{Cause: activity.CauseOutcomeUnknown, Reason: errNoAnswer.Error() + ", so the request may or may not have taken effect"})
	}
}

// checked is a request's body that breaks off when a gate closes.
type checked struct {
	body io.Reader
	x    *exchange
}

func (c checked) Read(piece []byte) (int, error) {
	n, err := c.body.Read(piece)
	if err != nil && err != io.EOF || !c.x.mayGoOn() {
		c.x.cutNow()
		return 0, errClosed
	}
	return n, err
}

// answerBody notes the end of the answer. Closing it reads no further, since that could take forever.
type answerBody struct {
	body io.Reader
	x    *exchange
}

func (a answerBody) Close() error { return nil }

func (a answerBody) Read(piece []byte) (int, error) {
	n, err := a.body.Read(piece)
	if a.x.answered = err == io.EOF; a.x.answered {
		a.x.api.upstream.secrets.hideInHeader(a.x.response.Trailer)
	}
	return n, err
}

// tunnel is an upgraded connection.
type tunnel struct {
	io.Reader
	x *exchange
}

func (t tunnel) Close() error { t.x.cutNow(); return nil }

func (t tunnel) Write(piece []byte) (int, error) {
	if !t.x.mayGoOn() {
		return 0, errClosed
	}
	return t.x.link.conn.Write(piece)
}
