package egress

import (
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// The helper runs Go on one thread. Each connection here always has another large piece waiting.
func TestBusyConnectionsDoNotQueueAheadOfOtherWork(t *testing.T) {
	const connections = 32
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	var pumps sync.WaitGroup
	defer pumps.Wait()
	var pieces atomic.Int64
	for range connections {
		sender, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer func() { _ = sender.Close() }()
		from, err := listener.AcceptTCP()
		require.NoError(t, err)
		defer func() { _ = from.Close() }()
		require.NoError(t, from.SetReadBuffer(chunkSize))
		pumps.Go(func() {
			_, _ = sender.Write(make([]byte, 2*bulkSize))
			_ = pump(from, func(chunk []byte) error {
				pieces.Add(1)
				_, err := sender.Write(chunk)
				return err
			})
		})
	}
	var ahead []int64
	for len(ahead) < 15 {
		before := pieces.Load()
		if runtime.Gosched(); pieces.Load() > before && before > 20*connections {
			ahead = append(ahead, pieces.Load()-before)
		}
	}
	slices.Sort(ahead)
	require.Less(t, ahead[len(ahead)/2], int64(connections/2), ahead)
}
