package soak

import (
	"bufio"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const (
	feedAddress = "203.0.113.2"
	cancel      = "cancel"
)

// arrival is something that reached the disk, the host or the broker.
type arrival struct {
	id    string
	at    time.Duration
	first string // on a connection to the host, the first id that came
}

// outside keeps the arrivals in order.
type outside struct {
	mutex    sync.Mutex
	arrivals []arrival
}

func (o *outside) note(id, first string) { o.add(arrival{id, now(), first}) }

func (o *outside) add(got arrival) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.arrivals = append(o.arrivals, got)
}

func (o *outside) all() []arrival {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.arrivals
}

func (o *outside) serve(t *testing.T, network *rig.Network) {
	network.Name("203.0.113.1", "broker.test")
	network.Name(feedAddress, "feed.test")
	broker := &http.Server{Handler: o, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { _ = broker.Close() })
	secure, feed := tls.NewListener(network.Listen("203.0.113.1:443"), network.TLS("broker.test")), network.Listen(feedAddress+":7496")
	go func() { _ = broker.Serve(secure) }()
	go func() {
		for conn, err := feed.Accept(); err == nil; conn, err = feed.Accept() {
			go o.takeLines(conn)
		}
	}()
}

func (o *outside) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodDelete {
		o.note(cancel, "")
	} else if id, err := io.ReadAll(r.Body); err == nil {
		o.note(string(id), "")
	}
}

func (o *outside) takeLines(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for lines, first := bufio.NewScanner(conn), ""; lines.Scan(); {
		if first == "" {
			first = lines.Text()
		}
		o.note(lines.Text(), first)
		_, _ = conn.Write([]byte{'.'})
	}
}
