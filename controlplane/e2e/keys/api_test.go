package keys

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const (
	head    = " HTTP/1.1\r\nHost: agent\r\n"
	upgrade = "GET /v2/orders/stream" + head + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	upload  = "POST /v2/stream" + head + "Transfer-Encoding: chunked\r\n\r\n"
)

var hidden = strings.Repeat("*", len(secret))

func chunk(line string) string { return fmt.Sprintf("%x\r\n%s\n\r\n", len(line)+1, line) }

func TestNoSpellingLeadsOffAFreeRoute(t *testing.T) {
	s := start(t, alpaca)
	form := func(kind, body string) string {
		return fmt.Sprintf("POST /v2/quotes%sContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", head, kind, len(body), body)
	}
	for request, status := range map[string]string{
		"GET /v2/orders/../positions" + head: "400", "GET /v2/orders/%2e%2e/positions" + head: "400", "GET /v2/orders%2f..%2fx" + head: "400",
		"GET /v2/orders/..;/x" + head: "400", "GET /v2/orders;x" + head: "400", `GET /v2/orders\..\x` + head: "400", "GET //v2/orders" + head: "400",
		"GET http://impostor.test/v2/orders" + head: "400", "get /v2/orders" + head: "400", "TRACE /v2/orders" + head: "400",
		"CONNECT impostor.test:443" + head: "400", "OPTIONS *" + head: "400", "GET /v2/orders?_method=DELETE" + head: "400",
		"GET /v2/orders" + head + "X-HTTP-Method-Override: DELETE\r\n": "400", "GET /v2/orders" + head + "x_original_url: /v2/positions\r\n": "400",
		form("application/x-www-form-urlencoded", "a=1&_method=DELETE"): "400", form("application/json", `{"\u005fmethod":"DELETE"}`): "400",
		form("multipart/form-data; boundary=x", "--x--"): "403", "GET /v2/orders" + head + "Content-Length: 2\r\n": "403",
		"GET /V2/orders" + head: "403", "GET /v2/%6frders" + head: "403", "GET /v2/account/configurations" + head: "403", "HEAD /v2/account" + head: "403", upgrade: "403",
		"GET /v2/orders" + head + "X: " + strings.Repeat("x", 70<<10) + "\r\n": "431",
	} {
		assert.Contains(t, s.connect().send(request+"\r\n\r\n").until("HTTP/1.1"), " "+status+" ", "%.200s", request)
	}
	assert.Empty(t, s.booked())

	const odd = "GET /v2/orders:by_id/%5E%c3%bc[1]|?b=1;a=%2f+&&c"
	s.connect().send(odd + head + "\r\n").until(" 200 ")
	s.connect().send(form("application/json", `{"payment_method":1}`)).until(" 200 ")
	assert.Equal(t, []string{odd, `POST /v2/quotes {"payment_method":1}`}, s.booked())
}

func TestJSONIsFreeOnlyIfWeCanLookThroughIt(t *testing.T) {
	s := start(t, alpaca)
	const post = "POST /v2/quotes" + head + "Content-Type: application/json\r\n"
	whole := func(body string) string { return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body) }
	chunked := func(body string) string { return "Transfer-Encoding: chunked\r\n\r\n" + chunk(body) + "0\r\n\r\n" }
	const override = `{"_method":"DELETE"}`
	padded := strings.Repeat(" ", 64<<10) + override
	for request, status := range map[string]string{
		chunked(override): "400", chunked(padded): "403", whole(padded): "403", whole("\ufeff" + override): "403",
		"Content-Encoding: br\r\n" + whole("{}"): "403", chunked(`["a"]`): "200",
	} {
		assert.Contains(t, s.connect().send(post+request).until("HTTP/1.1"), " "+status+" ", "%.60q", request)
	}
	s.grant().connect().send(post + chunked(padded)).until(" 200 ")
	assert.Equal(t, []string{`POST /v2/quotes ["a"]`, "POST /v2/quotes " + padded}, s.booked())
}

func TestAKeyThatTheAPIEchoesIsHidden(t *testing.T) {
	s := start(t, alpaca)
	s.handle("GET /v2/orders/echo", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%s\nwrong key %s", r.Header["Accept-Encoding"], secret[:len(secret)-1])
		_ = http.NewResponseController(w).Flush()
		time.Sleep(100 * time.Millisecond) // so that the rest is a piece of its own
		_, _ = io.WriteString(w, secret[len(secret)-1:]+", sorry")
	})
	assert.Equal(t, "200 [identity]\nwrong key "+hidden+", sorry", s.ask("GET /v2/orders/echo", "", "Accept-Encoding: gzip"))
	s.exit()
	assert.Contains(t, s.awaitRecord("/v2/orders/echo"), "key_hidden")
}

func TestNothingOfOursCarriesTheKey(t *testing.T) {
	s := start(t, alpaca+strings.NewReplacer(`"alpaca"`, `"other"`, "9001", "9002", "paper-api.alpaca.markets", "impostor.test").Replace(alpaca))
	s.handle("GET /v2/orders/names", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header["Apca-Api-Key-Id"], r.Header["Apca_api_key_id"], r.Header["Transfer_encoding"])
	})
	assert.Equal(t, "200 [id] [] []", s.ask("GET /v2/orders/names", "", "apca-api-key-id: mine", "APCA_API_KEY_ID: mine", "Transfer_Encoding: chunked", "Connection: APCA-API-SECRET-KEY"))

	s.handle("GET /v2/orders/moved", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Echo", "Bearer "+secret)
		w.Header().Set("Trailer", "X-Late")
		http.Redirect(w, r, "/v2/account", http.StatusTemporaryRedirect)
		w.Header().Set("X-Late", secret)
	})
	s.handle("GET /v2/orders/garbled", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, secret+"\r\n\r\n")
		_ = conn.Close()
	})
	for path, status := range map[string]string{"moved": " 307 ", "garbled": " 502 "} {
		answer := s.connect().send("GET /v2/orders/" + path + head + "Connection: close\r\n\r\n").rest()
		assert.Contains(t, answer, status)
		assert.NotContains(t, answer, secret)
	}
	assert.Regexp(t, "nothing was sent: .*certificate", s.shell("curl -s http://127.0.0.1:9002/v2/account"))
	assert.Empty(t, s.booked(), "a redirect was followed")
	assert.NotContains(t, s.awaitRecord("other GET")+s.run.Said(), secret)
}

func TestARequestIsNeverSentTwice(t *testing.T) {
	s := start(t, alpaca).grant()
	for _, request := range []string{"GET /v2/buy", "POST /v2/buy"} {
		s.handle(request, func(http.ResponseWriter, *http.Request) {
			s.enter(request)
			panic(http.ErrAbortHandler)
		})
		// Libraries repeat these when a kept connection breaks. The test's own client must not.
		require.Equal(t, "200 done", s.ask("GET /v2/account", ""))
		assert.Contains(t, s.connect().send(request+head+"Idempotency-Key: 1\r\n\r\n").until("{"), `"cause":"outcome_unknown"`)
		s.awaitRecord(request + " (outcome unknown)")
		assert.Equal(t, 1, s.count(request))
	}
	require.Equal(t, "200 done", s.ask(order, "kept"))
	// This closes the kept connection, but only if the broker has marked it as idle by then.
	for range 20 {
		s.server.SetKeepAlivesEnabled(false)
		time.Sleep(25 * time.Millisecond)
	}
	assert.Equal(t, "200 done", s.ask(order, "after the broker hung up"))
}

func TestBytesFlowAtOnceAndACutLooksLikeOne(t *testing.T) {
	s := start(t, alpaca).grant()
	s.handle("GET /v2/orders/stream", s.takeLines)
	s.handle("POST /v2/stream", s.takeLines)
	for path, header := range map[string][2]string{"/v2/events": {"Content-Type", "text/event-stream"}, "/v2/orders/slow": {"Content-Length", "100"}} {
		s.handle("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(header[0], header[1])
			_, _ = io.WriteString(w, "data: first\n\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
	}
	s.handle("POST /v2/large", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%x", sha256.Sum256(body))
	})
	large := strings.Repeat("0123456789", 500_000)
	assert.Equal(t, fmt.Sprintf("200 %x", sha256.Sum256([]byte(large))), s.ask("POST /v2/large", large, "Expect: 100-continue"))

	s.connect().send("GET /v2/orders/slow" + head + "\r\n").until("data: first")
	socket, duplex, events := s.connect().send(upgrade), s.connect().send(upload), s.connect().send("GET /v2/events"+head+"\r\n")
	socket.until(" 101 ")
	events.until("data: first")
	for _, line := range []string{"one", "two"} {
		socket.send(line + "\n").until("took " + line)
		duplex.send(chunk(line)).until("took " + line)
	}
	s.revoke()
	for _, stream := range []wire{socket, duplex.send(chunk("late")), events} {
		assert.NotContains(t, stream.rest(), "0\r\n\r\n", "the stream looks complete")
	}
	assert.Zero(t, s.count("late"))
}

func TestAFloodOfConnectionsIsRefusedAndDelaysNoCancel(t *testing.T) {
	s := start(t, cancelling).grant()
	var held []wire
	for range 256 {
		held = append(held, s.connect().send("GET /v2/closed/.."+head+"\r\n"))
		held[len(held)-1].until(" 400 ")
	}
	// Clients drop an answer that comes before their request.
	late := s.connect()
	require.NoError(t, late.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := late.Conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, late.SetReadDeadline(time.Now().Add(time.Minute)))
	refusal, err := http.ReadResponse(bufio.NewReader(strings.NewReader(late.send("GET /v2/account"+head+"\r\n").rest())), nil)
	require.NoError(t, err)
	reason, err := io.ReadAll(refusal.Body)
	require.NoError(t, errors.Join(err, refusal.Body.Close()))
	assert.Regexp(t, `^503 .*"busy".*256 connections`, refusal.Status+string(reason))
	held[0].send(order + head + "Content-Length: 2\r\n\r\nok").until(" 200 ")
	for _, conn := range held {
		conn.send(order + head + "Content-Length: 10\r\n\r\nhalf")
	}
	s.Ctl("stop").OK()
	s.run.Wait().Exits(77)
	assert.Equal(t, []string{order + " ok", cancel}, s.booked())
}

// The gate is closed through a link outside state/, which no watcher hears of.
func TestAnUnannouncedClosingStopsTheNextByte(t *testing.T) {
	for name, kind := range map[string]struct{ request, open, late string }{
		"upgrade": {upgrade, "open\n", "late\n"}, "upload": {upload, chunk("open"), chunk("late")},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, alpaca).grant()
			s.handle("GET /v2/orders/stream", s.takeLines)
			s.handle("POST /v2/stream", s.takeLines)
			link := rig.TempDir(t) + "/link"
			require.NoError(t, os.Link(s.Path("state/trading_execution"), link))
			stream := s.connect().send(kind.request)
			if name == "upgrade" {
				stream.until(" 101 ")
			}
			stream.send(kind.open).until("took open")
			rig.Write(t, link, "OFF\n")
			stream.send(kind.late).rest()
			assert.Equal(t, []string{"open"}, s.booked())
		})
	}
}
