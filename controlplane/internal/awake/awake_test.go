package awake

import (
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// serverPolls reports whether the goroutine of Serve is anywhere but waiting for a request.
func serverPolls() bool {
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "awake.Serve.func") {
			return strings.Contains(stack, "RawRead")
		}
	}
	return false
}

func TestAServerPollsOnlyWhileRequestsFollowClosely(t *testing.T) {
	Serve()
	for range 3 {
		time.Sleep(4 * span)
		Request()
		runtime.Gosched()
		require.False(t, serverPolls())
	}
	for limit := time.Now().Add(time.Minute); !serverPolls(); runtime.Gosched() {
		require.True(t, time.Now().Before(limit), "it never polled")
		Request()
		Request()
	}
	require.Eventually(t, func() bool { return !serverPolls() }, time.Minute, time.Millisecond)
}

func TestAClientThatPollsInVainGoesOnToWait(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	conn, err := net.FileConn(os.NewFile(uintptr(pair[0]), "silent"))
	require.NoError(t, err)
	client, waited := Client{quick: true}, false
	client.Await(conn.(*net.UnixConn), func() { waited = true; time.Sleep(span) })
	require.True(t, waited)
	require.False(t, client.quick)
	require.False(t, clientPolls.Load())
}
