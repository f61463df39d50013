package awake

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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
	for limit := time.Now().Add(time.Minute); !serverPolls() && runtime.NumCPU() > 1; runtime.Gosched() {
		require.True(t, time.Now().Before(limit), "it never polled")
		Request()
		Request()
	}
	require.Eventually(t, func() bool { return !serverPolls() }, time.Minute, time.Millisecond)
}

func TestAWaiterThatPollsInVainGoesToSleep(t *testing.T) {
	waiter, sleeps := Waiter{quick: true}, 0
	sleep := func() { sleeps++; time.Sleep(span) }
	waiter.Wait(func() bool { return false }, sleep)
	waiter.Wait(func() bool { panic("it polls after a slow message") }, sleep)
	require.Equal(t, 2, sleeps)
	require.False(t, waiterPolls.Load())
}
