package keys

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"math"
	"net"
	"net/http"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
)

const (
	dialLimit = 10 * time.Second
	maxKept   = 16
	keptFor   = 30 * time.Second
)

// link is a connection to an API, for one request at a time.
type link struct {
	tcp       *net.TCPConn
	conn      net.Conn // with TLS, if there is any
	limit     io.LimitedReader
	reader    *bufio.Reader
	writer    *bufio.Writer
	idleSince time.Time
}

func (u *upstream) dial(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	port := cmp.Or(u.url.Port(), map[string]string{"http": "80", "https": "443"}[u.url.Scheme])
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(u.url.Hostname(), port))
	if err != nil {
		return nil, err
	}
	l := &link{tcp: conn.(*net.TCPConn), conn: conn}
	if u.url.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: u.url.Hostname(), RootCAs: trusted.pool(), ClientSessionCache: u.sessions})
		if err := secure.HandshakeContext(ctx); err != nil {
			l.cut()
			return nil, err
		}
		l.conn = secure
	}
	l.limit.R = l.conn
	l.reader, l.writer = bufio.NewReader(&l.limit), bufio.NewWriter(l.conn)
	return l, nil
}

// kept is an idle connection that the API has not closed, or nil.
func (u *upstream) kept() *link {
	for {
		select {
		case l := <-u.idle:
			if time.Since(l.idleSince) < keptFor && l.reader.Buffered() == 0 && !awake.Readable(l.tcp) {
				return l
			}
			l.cut()
		default:
			return nil
		}
	}
}

func (u *upstream) release(l *link, reusable bool) {
	if l.idleSince = time.Now(); reusable {
		select {
		case u.idle <- l:
			return
		default:
		}
	}
	l.cut()
}

// cut drops what the kernel has not sent yet, so that no order trickles out after on_close.
func (l *link) cut() {
	_ = l.tcp.SetLinger(0)
	_ = l.tcp.Close()
}

func (l *link) write(r *http.Request) error {
	if err := r.Write(l.writer); err != nil {
		return err
	}
	return l.writer.Flush()
}

// readAnswer passes over interim answers.
func (l *link) readAnswer(r *http.Request) (*http.Response, error) {
	for l.limit.N = 1 << 20; ; {
		response, err := http.ReadResponse(l.reader, r)
		if err != nil || response.StatusCode < 100 {
			return nil, errNoAnswer
		}
		if response.StatusCode >= 200 || response.StatusCode == http.StatusSwitchingProtocols {
			l.limit.N = math.MaxInt64
			return response, nil
		}
	}
}
