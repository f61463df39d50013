package watch_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// The files have one size and one time, and a filesystem may give a free number to the next file.
func TestTheCounterSeesEachNewFile(t *testing.T) {
	counter := watch.Counter{Path: t.TempDir() + "/counts"}
	require.Zero(t, counter.Read())
	for n := range uint64(9) {
		counts := watch.Closings{controlplane.Trading: n + 1}
		require.NoError(t, os.WriteFile(counter.Path+".new", counts.Bytes(), 0o600))
		require.NoError(t, os.Chtimes(counter.Path+".new", time.Unix(1, 0), time.Unix(1, 0)))
		require.NoError(t, os.Rename(counter.Path+".new", counter.Path))
		if n%2 == 0 {
			require.Equal(t, counts, counter.Read())
			require.Equal(t, counts, counter.Read())
		}
	}
	require.NoError(t, os.Remove(counter.Path))
	require.Zero(t, counter.Read())
}

func TestWaitEndsAtAChangeAnExpiryAndABeat(t *testing.T) {
	root := layout.Root(t.TempDir())
	require.NoError(t, os.Mkdir(root.Path(layout.State), 0o700))
	seldom := watch.NewEvery(root, 1000*time.Hour)
	defer seldom.Close()
	require.NoError(t, os.Mkdir(root.Path(layout.State+"/change"), 0o700))
	require.False(t, seldom.Wait(new(controlplane.State)))

	expiring := controlplane.State{BootID: controlplane.BootID{1}}
	expiring.Files[controlplane.EmergencyStop].Raw = controlplane.Off
	expiring.Files[controlplane.Global] = controlplane.File{Raw: controlplane.On, BootID: expiring.BootID, ExpiresMS: 5}
	require.False(t, seldom.Wait(&expiring))

	often := watch.NewEvery(root, time.Millisecond)
	defer often.Close()
	for beats := 0; beats < 50; {
		if often.Wait(new(controlplane.State)) {
			beats++
		}
	}
}

func TestADeadlineExpiresUnlessItIsStopped(t *testing.T) {
	const limit = watch.AfterThaw + time.Millisecond
	expired := make(chan string, 2)
	stopped := watch.NewDeadline(limit, func() { expired <- "stopped" })
	stopped.Stop()
	watch.NewDeadline(limit+50*time.Millisecond, func() { expired <- "running" })
	require.Equal(t, "running", <-expired)
	stopped.Renew()
	require.Equal(t, "stopped", <-expired)
}
