package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/bare"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/naive"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
)

func (b *bench) processes(emptyProgram, leastProgram string) {
	run("cp", emptyProgram, leastProgram, b.folder)
	for _, q := range questions {
		call := func(size int) string {
			return b.write("call", fmt.Sprintf(`{"hook_event_name":"PreToolUse","tool_name":%q,"tool_input":{"content":%q}}`,
				q.tool, strings.Repeat("A line of a file.\n", size/19)))
		}
		hook := func(name, input string) *side {
			return process("`control-gate hook`, "+name, exitCode(q.allow, 2), input, b.command("control-gate", b.root, "hook", "--socket", b.socket)...)
		}
		reader := process("`control-reader check`, "+q.name, exitCode(q.allow, 1), "", b.command("control-reader", b.root, "check", q.gate)...)
		client := process("`control-gate check`, "+q.name, exitCode(q.allow, 1), "", b.command("control-gate", b.root, "check", q.gate, "--socket", b.socket)...)
		empty, opa := process("empty Go program", 0, "", b.path("empty")), b.opaEval(q.allow, b.write("input", `{"gate":"`+q.gate+`"}`))
		small, opaSmall := hook(q.name, call(200)), b.opaEval(q.allow, call(200))
		least := process("one that makes the bare system calls", 0, "", b.path("least"), b.root)
		interleave(500, reader, client, empty, least, opa, small, opaSmall)
		printFaster(reader, opa)
		printWithin(reader, empty)
		printWithin(reader, least)
		printFaster(client, opa)
		printFaster(small, opaSmall)
		if q.allow {
			for _, megabytes := range []int{1, 10} {
				large, opaLarge := hook(fmt.Sprintf("%d MB", megabytes), call(megabytes<<20)), b.opaEval(true, call(megabytes<<20))
				interleave(30, large, opaLarge)
				printFaster(large, opaLarge)
			}
		}
	}
}

func (b *bench) sockets() {
	for _, clients := range []int{1, 64} {
		for _, q := range questions {
			var ourAsks, opaAsks []func() bool
			var hangUps []func()
			for range clients {
				ask, hangUp := b.askGate(q.gate)
				ourAsks, opaAsks, hangUps = append(ourAsks, ask), append(opaAsks, b.askOPA(q.gate)), append(hangUps, hangUp)
			}
			ours := &side{name: fmt.Sprintf("Socket, %d at once, %s", clients, q.name), sample: atOnce(q, ourAsks), memoryMB: func() float64 { return peakMB(b.gate) }}
			opa := &side{name: "OPA's server", sample: atOnce(q, opaAsks), memoryMB: func() float64 { return peakMB(b.opa) }}
			interleave(20, ours, opa)
			printFaster(ours, opa)
			for _, hangUp := range hangUps {
				hangUp()
			}
		}
	}
	b.sleepingSockets()
}

// sleepingSockets times what polling does not help: a client in another language, and rare requests.
func (b *bench) sleepingSockets() {
	askOPA, conn := b.askOPA("save"), must(net.Dial("unix", b.socket))
	defer func() { check(conn.Close()) }()
	replies := bufio.NewReader(conn)
	askUs := func() {
		must(io.WriteString(conn, "check save\n"))
		expect(must(replies.ReadString('\n')) == gateclient.Allowed, "the server")
	}
	sides := func(name string, count int) (ours, opa *side) {
		return &side{name: name, sample: repeated(count, askUs)}, &side{name: "OPA's server", sample: repeated(count, func() { expect(askOPA(), "OPA") })}
	}
	ours, opa := sides("Socket, a client that sleeps", 4000)
	floor := &side{name: "a server that never sleeps and makes the bare system calls", sample: repeated(4000, b.bareServer())}
	interleave(10, ours, opa, floor)
	printFaster(ours, opa)
	printWithin(ours, floor)

	ours, opa = sides("Socket, such a client after a pause of 2 ms", 1)
	pause := func() { time.Sleep(2 * time.Millisecond) }
	interleave(1000, ours.after(pause), opa.after(pause))
	printFaster(ours, opa)
}

// atOnce has all clients ask back to back until they have asked so often between them.
func atOnce(q question, asks []func() bool) func() []time.Duration {
	return func() []time.Duration {
		times := make([]time.Duration, 4000)
		var next atomic.Int64
		var clients sync.WaitGroup
		for _, ask := range asks {
			clients.Go(func() {
				for n := int(next.Add(1)) - 1; n < len(times); n = int(next.Add(1)) - 1 {
					began := time.Now()
					expect(ask() == q.allow, "a server")
					times[n] = time.Since(began)
				}
			})
		}
		clients.Wait()
		return times
	}
}

func (b *bench) library() {
	fast := controlplane.NewFastReader(b.root)
	defer fast.Close()
	for _, q := range questions {
		g := must(controlplane.ParseGate(q.gate))
		reader := func(name string, decide func(...controlplane.Gate) controlplane.Decision) *side {
			return &side{name: "`" + name + "`, " + q.name, sample: repeated(500, func() { expect(decide(g).Allow == q.allow, name) })}
		}
		keeping, oneShot := reader("FastReader", fast.Check), reader("Reader", controlplane.Reader{Root: b.root}.Check)
		plain := &side{name: "the rule on `os.ReadFile`", sample: repeated(500, func() { expect(naive.Open(b.root, g.File()) == q.allow, "os.ReadFile") })}
		floor := &side{name: "its bare system calls", sample: repeated(500, bare.KeptCalls(b.root, g))}
		interleave(60, keeping, oneShot, plain, floor)
		printFaster(keeping, plain)
		printWithin(keeping, floor)
		printFaster(oneShot, plain)
	}
}
