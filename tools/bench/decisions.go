package main

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/naive"
)

func (b *bench) processes(emptyProgram string) {
	run("cp", emptyProgram, b.path("empty"))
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
		interleave(500, reader, client, empty, opa, small, opaSmall)
		printFaster(reader, opa)
		printWithin(reader, empty)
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
	reader := controlplane.Reader{Root: b.root}
	for _, q := range questions {
		g := must(controlplane.ParseGate(q.gate))
		ask := func() { expect(reader.Check(g).Allow == q.allow, "the library") }
		ours := &side{name: fmt.Sprintf("Go library, %s, %.0f allocations", q.name, testing.AllocsPerRun(100, ask)), sample: repeated(500, ask)}
		plain := &side{name: "the rule on `os.ReadFile`", sample: repeated(500, func() { expect(naive.Open(b.root, g.File()) == q.allow, "os.ReadFile") })}
		floor := &side{name: "its bare system calls", sample: repeated(500, bareCalls(b.root, g))}
		interleave(60, ours, plain, floor)
		printFaster(ours, plain)
		printWithin(ours, floor)
	}
}

// bareCalls makes the system calls that a fresh, checked decision needs, and nothing else.
func bareCalls(root string, g controlplane.Gate) func() {
	name := func(path string) *byte { return must(unix.BytePtrFromString(path)) }
	state, parent, marker, boot := name(root+"/state"), name(".."), name(controlplane.MarkerFolder), name(controlplane.BootIDPath)
	files := []*byte{boot}
	for file := range (controlplane.SetOf(controlplane.EmergencyStop, g) | g.Needs()).Gates {
		files = append(files, name(file.File()))
	}
	var buffer [4096]byte
	call := func(number, fd uintptr, pointer unsafe.Pointer, third uintptr) uintptr {
		result, _, _ := unix.RawSyscall(number, fd, uintptr(pointer), third)
		return result
	}
	return func() {
		folder := call(unix.SYS_OPENAT, 0, unsafe.Pointer(state), unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW)
		call(unix.SYS_FSTAT, folder, unsafe.Pointer(&buffer), 0)
		_, _, _ = unix.RawSyscall6(unix.SYS_NEWFSTATAT, folder, uintptr(unsafe.Pointer(parent)), uintptr(unsafe.Pointer(&buffer)), 0, 0, 0)
		call(unix.SYS_OPENAT, 0, unsafe.Pointer(marker), unix.O_PATH)
		for _, file := range files {
			fd := call(unix.SYS_OPENAT, folder, unsafe.Pointer(file), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK)
			if file != boot {
				call(unix.SYS_FSTAT, fd, unsafe.Pointer(&buffer), 0)
			}
			expect(int(call(unix.SYS_READ, fd, unsafe.Pointer(&buffer), 4096)) > 0, "a bare read")
			call(unix.SYS_CLOSE, fd, nil, 0)
		}
		call(unix.SYS_CLOSE, folder, nil, 0)
	}
}
