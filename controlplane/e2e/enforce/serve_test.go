package enforce_test

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // most of these tests wait for some deadline
	rig.Main(m)
}

// served is an install with every gate open and a server.
type served struct {
	rig.Host
	server *rig.Process
}

func serve(t *testing.T) served {
	t.Parallel()
	h := rig.Granted(t)
	return served{h, h.Serve(h.Socket())}
}

// asAgent is a control-gate command of the unprivileged uid, which knows only the socket.
func (s served) asAgent(command string, args ...string) []string {
	return rig.As(s.T, rig.Agent, append([]string{rig.Shared().Path("bin/control-gate"), command, "--socket", s.Socket()}, args...)...)
}

func (s served) check(gates ...string) rig.Result {
	return rig.Run(s.T, s.asAgent("check", gates...)...)
}

func (s served) kill() {
	s.server.Signal(unix.SIGKILL)
	s.server.Wait()
}

func TestAnUnprivilegedUserGetsTrueAnswersAndChangesNothing(t *testing.T) {
	s := serve(t)
	s.Ctl("revoke", "trading").OK()
	s.Type("delete_execution", "secret")
	allButTheRecord := func() map[string]string {
		tree := s.Tree(".")
		maps.DeleteFunc(tree, func(path, _ string) bool { return strings.HasPrefix(path, "activity/") })
		return tree
	}
	before := allButTheRecord()
	s.check("save", "global").OK()
	s.check("save", "trading").Exits(1, "(off)", "trading is closed")
	require.NotRegexp(t, "secret|line 1|state/", s.check("delete").Err, "details are for root")
	for _, odd := range [][]string{{}, {""}, {"emergency_stop"}, {"save", "--help"}, {"--version"}, {"save", "--wait"}, {"save", "--socket", ""}} {
		s.check(odd...).Exits(2)
	}
	rig.Run(t, s.Command("control-gate", "check", "save")...).Exits(2, "--socket")
	conn, err := net.Dial("unix", s.Socket())
	require.NoError(t, err)
	replies := bufio.NewScanner(conn)
	for _, request := range []string{"grant trading", "resume", "stop", "tool ../state/x", "check trading", "watch trading"} {
		_, err := fmt.Fprintln(conn, request)
		require.NoError(t, err)
		require.True(t, replies.Scan())
		require.Contains(t, replies.Text(), `{"allow":false`)
	}
	require.Equal(t, before, allButTheRecord())
}

func TestDeletingRestoringOrSwappingShowsInTheNextAnswer(t *testing.T) {
	s, stopped := serve(t), rig.Install(t)
	client := gateclient.Client{Socket: s.Socket()}
	for _, name := range []string{"state/save_execution", "state/emergency_stop", "state", "."} {
		for _, other := range []string{stopped.Path(name), ""} {
			swap := func() {
				require.NoError(t, unix.Renameat2(unix.AT_FDCWD, s.Path(name), unix.AT_FDCWD, other, unix.RENAME_EXCHANGE))
			}
			away, back := swap, swap
			if other == "" {
				away = func() { require.NoError(t, os.Rename(s.Path(name), s.Root+".away")) }
				back = func() { require.NoError(t, os.Rename(s.Root+".away", s.Path(name))) }
			}
			away()
			require.False(t, client.Check(controlplane.Save).Allow, name)
			back()
			require.True(t, client.Check(controlplane.Save).Allow, name)
		}
	}
}

func TestAServerReplacesAStaleSocketAndNeverALiveOne(t *testing.T) {
	s := serve(t)
	second := s.Command("control-gate", "serve", "--socket", s.Socket())
	rig.Run(t, second...).Exits(1, "already listening")
	s.server.Freeze()
	rig.Run(t, second...).Exits(1, "already listening")
	s.check("save").Exits(1, "no_answer")
	s.kill()
	s.check("save").Exits(1, "no_answer")
	s.server = s.Serve(s.Socket())
	s.check("save").OK()
	s.server.Signal(unix.SIGTERM)
	s.server.Wait().OK()
	rig.Write(t, s.Socket(), "someone's file")
	rig.Run(t, second...).Exits(1, "not a socket")
	rig.Run(t, s.asAgent("serve", "--root", s.Root)...).Exits(1, "sudo")
}

func TestSocketActivation(t *testing.T) {
	rig.NeedTool(t, "systemd-socket-activate")
	h, socket := rig.Granted(t), filepath.Join(rig.TempDir(t), "s")
	rig.Start(t, append([]string{"systemd-socket-activate", "-l", socket}, h.Command("control-gate", "serve")...)...).Await("Listening")
	rig.Run(t, h.Command("control-gate", "check", "save", "--socket", socket)...).OK()
	require.NoFileExists(t, gateclient.DefaultSocket)
}

func TestNoStaleYes_OverAThousandStopsUnderLoad(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	h := rig.Install(t)
	h.Serve(h.Socket())
	var phase, allows, afterStop, stale atomic.Int64 // the phase is odd from a stop's return to the next resume
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			client := gateclient.Client{Socket: h.Socket()}
			for began := phase.Load(); began >= 0; began = phase.Load() {
				allowed := client.Check(controlplane.Save).Allow
				switch stopped := began%2 == 1 && phase.Load() == began; {
				case stopped && allowed:
					stale.Add(1)
					fallthrough
				case stopped:
					afterStop.Add(1)
				case allowed:
					allows.Add(1)
				}
			}
		})
	}
	defer clients.Wait()
	defer phase.Store(-1)
	grows := func(count *atomic.Int64) {
		for before, deadline := count.Load(), time.Now().Add(time.Minute); count.Load() == before; time.Sleep(50 * time.Microsecond) {
			require.True(t, time.Now().Before(deadline))
		}
	}
	for range 1000 {
		if h.State().Marker != "" { // the last stop took so long that it left one
			h.Ctl("resume", "--why", "x").OK()
		}
		for _, file := range []string{"global_autonomy", "productive_mutations", "save_execution"} {
			h.Type(file, rig.Grant(t))
		}
		h.Type("emergency_stop", "OFF")
		grows(&allows)
		h.Ctl("stop").OK()
		phase.Add(1)
		grows(&afterStop)
		phase.Add(1)
	}
	require.Zero(t, stale.Load())
}

func TestOneUserAtItsCapStarvesNoOther(t *testing.T) {
	s := serve(t)
	rig.NeedRoot(t)
	flood := []byte(strings.Repeat("check save\n", 100_000))
	for n := range 600 { // as root, a uid like any other
		conn, err := net.Dial("unix", s.Socket())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		go func() {
			_, _ = conn.Write([][]byte{nil, []byte("check sa"), flood, bytes.Repeat([]byte("x"), 1<<20)}[n%4])
		}()
	}
	require.Equal(t, gateclient.CauseBusy, (&gateclient.Client{Socket: s.Socket()}).Check(controlplane.Save).Cause)
	for range 5 {
		s.check("save").OK()
	}
	peak := regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindStringSubmatch(rig.Read(t, fmt.Sprintf("/proc/%d/status", s.server.Process.Pid)))
	kilobytes, err := strconv.Atoi(peak[1])
	require.NoError(t, err)
	require.Less(t, kilobytes, 24<<10)
}

func TestThePythonClientInTheDocsDeniesOnEveryError(t *testing.T) {
	rig.NeedTool(t, "python3")
	s := serve(t)
	source := regexp.MustCompile("(?s)```python\n(.*?)```").FindStringSubmatch(rig.Read(t, rig.Shared().Path("share/docs/integration.md")))[1]
	ask := func(socket, gates string) string {
		return rig.Feed(t, source+fmt.Sprintf("print(allowed(%s path=%q))", gates, socket), "python3").OK()
	}
	s.Ctl("revoke", "trading").OK()
	require.Equal(t, "True\n", ask(s.Socket(), "'save', 'delete',"))
	for _, gates := range []string{"", "'trading',", "'sav',", `'save\n', 'trading',`, "None,"} {
		require.Equal(t, "False\n", ask(s.Socket(), gates), gates)
	}
	for _, reply := range []string{"", "[]\n", `{"allow":"no"}` + "\n", `{"allow":tr`} {
		require.Equal(t, "False\n", ask(fakeServer(t, reply), "'save',"), reply)
	}
	s.server.Freeze()
	require.Equal(t, "False\n", ask(s.Socket(), "'save',"))
	s.kill()
	require.Equal(t, "False\n", ask(s.Socket(), "'save',"))
}

// fakeServer gives every connection this reply.
func fakeServer(t *testing.T, reply string) (socket string) {
	socket = filepath.Join(rig.TempDir(t), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			bufio.NewScanner(conn).Scan()
			_, _ = io.WriteString(conn, reply)
			_ = conn.Close()
		}
	}()
	return socket
}
