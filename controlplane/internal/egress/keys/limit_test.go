package keys

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// failing has an outcome for each Accept.
type failing struct {
	net.Listener
	outcomes []error
}

func (f *failing) Accept() (_ net.Conn, err error) {
	err, f.outcomes = f.outcomes[0], f.outcomes[1:]
	return nil, err
}

// Package http would close the listener for good.
func TestAnAPIOutlastsAShortageOfMemory(t *testing.T) {
	listener := &limited{Listener: &failing{outcomes: []error{unix.ENOMEM, unix.ENOBUFS, nil, net.ErrClosed}}}
	_, err := listener.Accept()
	require.NoError(t, err)
	_, err = listener.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
}

// endless always has another piece, and takes every one.
type endless struct{ net.Conn }

func (endless) Read(piece []byte) (int, error)  { return len(piece), nil }
func (endless) Write(piece []byte) (int, error) { return len(piece), nil }

// The helper runs Go on one thread.
func TestBusyConnectionsDoNotQueueAheadOfOtherWork(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, move := range []func(*counted, []byte) (int, error){(*counted).Read, (*counted).Write} {
		var busy sync.WaitGroup
		var pieces atomic.Int64
		var over atomic.Bool
		for range 32 {
			busy.Go(func() {
				for conn, piece := (&counted{Conn: endless{}}), make([]byte, workPerTurn); !over.Load(); pieces.Add(1) {
					_, _ = move(conn, piece)
				}
			})
		}
		const turns = 20
		for range turns {
			runtime.Gosched()
		}
		over.Store(true)
		busy.Wait()
		require.Less(t, pieces.Load(), int64(turns*32/2))
	}
}
