package proof_test

import (
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/server"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
)

var fullScale = flag.Bool("full-scale", false, "make ten million decisions and 10,000 changes, and interrupt writers at every step")

func TestDecisionsAndChangesLeakNothing(t *testing.T) {
	changes := 100
	if *fullScale {
		changes = 10_000
	}
	h := scene{}.prepare(t).template
	root := layout.Root(h.Root)
	listener, err := server.Listen(h.Socket())
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	go server.New(server.Config{Root: root}).Serve(listener)

	work := func(changes int) {
		for n := range changes {
			open, client := n%2 == 0, gateclient.Client{Socket: h.Socket()}
			if open {
				_, err = store.Store{Root: root, Actor: "test"}.Grant(store.Request{Gates: save, Why: "x"})
			} else {
				_, err = store.Store{Root: root, Actor: "test"}.Revoke(save, "x")
			}
			require.NoError(t, err)
			require.Equal(t, open, client.Tool("Write").Allow)
			client.Close()
			for range 1000 {
				if root.Reader().CheckSet(save).Allow != open {
					t.Fatal("a wrong answer")
				}
			}
		}
	}
	measure := func() (descriptors, goroutines int, heap uint64) {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		return len(entries), runtime.NumGoroutine(), memory.HeapAlloc
	}
	work(2)
	time.Sleep(200 * time.Millisecond) // for the server to see the last connection go
	descriptors, goroutines, heap := measure()
	work(changes)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection during the wait would close a file that has leaked
	// The reader keeps its files for up to a second, so the first count may be without them.
	rig.Until(t, "the server to let go of its files and its last connection", func() bool {
		entries, err := os.ReadDir("/proc/self/fd")
		return err == nil && len(entries) <= descriptors && runtime.NumGoroutine() <= goroutines
	})
	descriptorsAfter, goroutinesAfter, heapAfter := measure()
	t.Logf("descriptors %d to %d, heap %d to %d bytes", descriptors, descriptorsAfter, heap, heapAfter)
	require.LessOrEqual(t, descriptorsAfter, descriptors)
	require.LessOrEqual(t, goroutinesAfter, goroutines)
	require.Less(t, heapAfter, heap+100<<10)
}
