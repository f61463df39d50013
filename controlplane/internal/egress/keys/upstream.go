package keys

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/route"
)

// errNoAnswer stands for errors that would quote the API's bytes, and so perhaps the key.
var errNoAnswer = errors.New("the API gave no valid answer")

// upstream is the real API, and the only holder of its key.
type upstream struct {
	url      *url.URL
	headers  []profile.Header
	secrets  secrets
	sessions tls.ClientSessionCache
	idle     chan *link
}

func newUpstream(entry profile.API) (*upstream, error) {
	address, err := entry.URL()
	headers, unreadable := entry.Headers()
	if err = cmp.Or(err, unreadable); err != nil {
		return nil, err
	}
	u := &upstream{url: address, headers: headers, sessions: tls.NewLRUClientSessionCache(1), idle: make(chan *link, maxKept)}
	for _, h := range headers {
		u.secrets.add(h.Value[strings.LastIndexByte(h.Value, ' ')+1:])
	}
	return u, nil
}

// address aims a request at the API, with the very bytes that were checked, and adds the key.
func (u *upstream) address(r *http.Request, to route.Route) {
	r.Host, r.URL, r.Trailer = u.url.Host, &url.URL{Opaque: u.url.EscapedPath() + to.Path + to.Query}, nil
	delete(r.Header, "Expect") // our own server has answered it
	for name := range r.Header {
		// To many servers _ is -, so the agent's X_Account could beat our X-Account, or reframe the body.
		if sameHeader(name, "Transfer-Encoding") || sameHeader(name, "Content-Length") ||
			slices.ContainsFunc(u.headers, func(h profile.Header) bool { return sameHeader(h.Name, name) }) {
			delete(r.Header, name)
		}
	}
	for _, h := range u.headers {
		r.Header.Set(h.Name, h.Value)
	}
	if u.secrets.longest > 0 {
		r.Header.Set("Accept-Encoding", "identity") // we could not find the key in a compressed answer
	}
}

func sameHeader(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(strings.ReplaceAll(a, "_", "-"), strings.ReplaceAll(b, "_", "-"))
}

// sendOwn sends an on_close, over a new connection: a kept one may have died in silence.
func (u *upstream) sendOwn(ctx context.Context, to route.Route) error {
	link, err := u.dial(ctx)
	if err != nil {
		return err
	}
	defer link.cut()
	defer context.AfterFunc(ctx, link.cut)()
	r := &http.Request{Method: to.Method, Header: http.Header{"User-Agent": {"control-plane"}}}
	u.address(r, to)
	if link.write(r) != nil {
		return errNoAnswer
	}
	response, err := link.readAnswer(r) //nolint:bodyclose // the link is cut
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the API answered %d", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	if err != nil {
		return errNoAnswer
	}
	// Alpaca answers a cancel with 207 and a status for each order.
	var parts []struct {
		Status int `json:"status"`
	}
	if response.StatusCode == http.StatusMultiStatus && json.Unmarshal(body, &parts) == nil {
		for _, part := range parts {
			if part.Status >= 300 {
				return fmt.Errorf("the API answered 207, with %d for a part", part.Status)
			}
		}
	}
	return nil
}
