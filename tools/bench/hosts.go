package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const (
	fetchCommand  = "fetch-for-ever"
	benchURL      = "http://bench.test/"
	serverAddress = "203.0.113.1:80"
	bulkSize      = 512 << 20
)

// outsideTest lets the benchmark use the tests' network.
type outsideTest struct {
	testing.TB
	cleanups []func()
}

func (*outsideTest) Helper()                           {}
func (*outsideTest) Name() string                      { return "bench" }
func (*outsideTest) Skip(why ...any)                   { panic(fmt.Sprint(why...)) }
func (*outsideTest) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *outsideTest) Cleanup(do func())               { t.cleanups = append(t.cleanups, do) }

func (t *outsideTest) end() {
	for _, do := range slices.Backward(t.cleanups) {
		do()
	}
}

// hosts times one HTTP client, with a server behind a veth pair: directly, confined, and under the peer.
func (b *bench) hosts() {
	t := &outsideTest{}
	defer t.end()
	network := rig.NewNetwork(t)
	network.Name("203.0.113.1", "bench.test")
	listener := network.Listen(serverAddress)
	go func() { _ = http.Serve(listener, http.HandlerFunc(serveBytes)) }()

	client := b.path("client/bench")
	run("install", "-D", must(os.Executable()), client)
	confined, peer := b.sandboxes(fmt.Sprintf("scratch = [%q]", b.path("client")))
	var fetchers []fetcher
	b.start(network.Command(client, relayCommand)...)
	for _, wrapper := range [][]string{{"env", "-i"}, confined, peer, {"env", "-i", "http_proxy=" + relayAddress}} {
		fetchers = append(fetchers, startFetcher(t, network.Command(append(wrapper, client, fetchCommand)...)))
	}
	for _, job := range []struct {
		name, order string
		rounds      int
	}{{"a new connection", "new 50", 30}, {"a kept connection", "kept 200", 30}, {"512 MiB down", "down 1", 5}, {"512 MiB up", "up 1", 5}} {
		direct := &side{name: "direct", sample: fetchers[0].sampler(job.order)}
		ours := &side{name: "`[[host]]`, " + job.name, sample: fetchers[1].sampler(job.order)}
		theirs := &side{name: peerName, sample: fetchers[2].sampler(job.order)}
		floor := &side{name: "a bare relay", sample: fetchers[3].sampler(job.order)}
		interleave(job.rounds, direct, ours, theirs, floor)
		printWithin(ours, direct)
		printWithin(ours, floor)
		printFaster(ours, theirs)
		if job.name == "a kept connection" {
			added := func(s *side) time.Duration { return s.percentile(50) - direct.percentile(50) }
			fmt.Printf("| The time added to it | %s | | | %s | %s | | | %.2fx the time |\n",
				spell(added(ours)), peerName, spell(added(theirs)), float64(added(ours))/float64(added(theirs)))
		}
	}
	lookup := &side{name: "The lookup in a new connection", sample: fetchers[1].sampler("lookup 50")}
	interleave(30, lookup)
	fmt.Printf("| %s | | | | | |\n", lookup.cells())
	printIdle("a profile, after those", fetchers[1].pid)
}

// zeros has no end.
type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) { return len(buffer), nil }

func serveBytes(w http.ResponseWriter, r *http.Request) {
	size := int64(2)
	switch r.URL.Path {
	case "/down":
		size = bulkSize
	case "/up":
		expect(must(io.Copy(io.Discard, r.Body)) == bulkSize, "an upload")
	}
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	must(io.CopyN(w, zeros{}, size))
}

// fetcher is a process in fetchForEver.
type fetcher struct {
	pid     string
	orders  io.WriteCloser
	replies *bufio.Reader
}

func startFetcher(t testing.TB, argv []string) fetcher {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stderr = os.Stderr
	orders, replies := must(command.StdinPipe()), bufio.NewReader(must(command.StdoutPipe()))
	check(command.Start())
	t.Cleanup(func() { _, _ = orders.Close(), command.Wait() })
	return fetcher{strconv.Itoa(command.Process.Pid), orders, replies}
}

func (f fetcher) sampler(order string) func() []time.Duration {
	return func() (times []time.Duration) {
		must(fmt.Fprintln(f.orders, order))
		for word := range strings.FieldsSeq(must(f.replies.ReadString('\n'))) {
			times = append(times, must(time.ParseDuration(word)))
		}
		return times
	}
}

// fetchForEver takes orders such as "new 50", and prints how long each request took. It heeds the
// peer's proxy variables. A new connection includes the lookup of the name.
func fetchForEver() {
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		kind, count, _ := strings.Cut(orders.Text(), " ")
		times := repeated(must(strconv.Atoi(count)), func() {
			if kind == "lookup" {
				must(net.LookupHost("bench.test"))
				return
			}
			request, want := must(http.NewRequest(http.MethodGet, benchURL+kind, nil)), int64(2)
			switch request.Close = kind == "new"; kind {
			case "down":
				want = bulkSize
			case "up":
				request.Method, request.Body, request.ContentLength = http.MethodPut, io.NopCloser(io.LimitReader(zeros{}, bulkSize)), bulkSize
			}
			response, err := http.DefaultClient.Do(request)
			check(err)
			expect(must(io.Copy(io.Discard, response.Body)) == want && response.StatusCode == http.StatusOK, "the server")
			check(response.Body.Close())
		})()
		fmt.Println(strings.Trim(fmt.Sprint(times), "[]"))
	}
	os.Exit(0)
}
