package enforce_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/supervise"
)

// With this first argument the test program is a run with a toy wall: the root, what the wall does, "--" and the command follow.
const asWalledRun = "walled-run"

func init() {
	if len(os.Args) < 6 || os.Args[1] != asWalledRun {
		return
	}
	code, err := supervise.Job{
		Name: "toy", Root: layout.Root(os.Args[2]), Gates: controlplane.SetOf(controlplane.Global), Command: os.Args[5:],
		Sandbox: sandbox.Description{User: rig.Agent, Dir: "/mnt", Env: map[string]string{"PATH": "/mnt:" + sandbox.Path}},
		Warn:    func(message string) { fmt.Println(message) }, Confinement: toyWall(os.Args[3]), Wall: buildToyWall,
		Started: func(int) {
			if os.Args[3] == "die-at-the-fork" {
				os.Exit(1)
			}
		},
	}.Run()
	if err != nil {
		panic(err)
	}
	os.Exit(code)
}

type toyWall string

func (w toyWall) Begin(func(activity.Event)) ([]*os.File, error) {
	from, into, err := os.Pipe()
	_, _ = into.WriteString(string(w))
	return []*os.File{from}, errors.Join(err, into.Close())
}

func (toyWall) AwaitReady() error { return nil }

// Vet can take until its input ends.
func (w toyWall) Vet() error {
	if w == "vet-slowly" {
		fmt.Println("vetting")
		_, _ = io.ReadAll(os.Stdin)
	}
	return nil
}

func (toyWall) End() { fmt.Println("the wall's end") }

func buildToyWall(handed []*os.File, fail func(error)) error {
	switch does, _ := io.ReadAll(handed[0]); string(does) {
	case "refuse":
		return errors.New("no bricks")
	case "die-before":
		os.Exit(1)
	case "fall-at-once":
		fail(errors.New("a helper has gone"))
		return errors.New("a helper was killed")
	case "fall":
		go func() {
			helper := exec.Command("sh", "-c", "sleep 0.3")
			_, _ = helper.Output()
			fail(errors.New("a helper died"))
		}()
	}
	return errors.Join(sandbox.MountProc(), unix.Mount("toy", "/mnt", "tmpfs", 0, "mode=755"), os.Symlink("/bin/pwd", "/mnt/inside"))
}

func walled(s served, does string) []string {
	rig.NeedRoot(s.T)
	self, err := os.Executable()
	require.NoError(s.T, err)
	return []string{self, asWalledRun, s.Root, does}
}

func TestTheCommandIsFoundBehindTheWallWhichOnlyItHolds(t *testing.T) {
	s := serve(t)
	require.Equal(t, "/mnt\nthe wall's end\n", rig.Run(t, append(walled(s, "stand"), "--", "inside")...).OK())
	require.Equal(t, "the wall's end\n", rig.Run(t, append(walled(s, "refuse"), "--", "echo", "acted")...).Exits(1, "no bricks"))
	a := startAgent(t, walled(s, "stand"), idles)
	rig.Until(t, "the end of the forking thread", func() bool {
		return !strings.Contains(rig.Run(t, "sh", "-c", fmt.Sprintf("cat /proc/%d/task/*/mounts", a.supervisor())).Out, "toy /mnt")
	})
}

func TestAClosingOrASignalDuringALongVettingRefusesTheStart(t *testing.T) {
	s := serve(t)
	vetting := func() (*rig.Process, io.Closer) {
		argv := append(walled(s, "vet-slowly"), "--", "echo", "acted")
		command := exec.Command(argv[0], argv[1:]...)
		input, err := command.StdinPipe()
		require.NoError(t, err)
		run := rig.StartCommand(t, command)
		run.Await("vetting")
		return run, input
	}
	run, input := vetting()
	require.NoError(t, input.Close())
	run.Wait().OK("acted")

	run, _ = vetting()
	run.Signal(unix.SIGTERM)
	require.NotContains(t, run.Wait().Exits(128+int(unix.SIGTERM)), "acted")

	run, input = vetting()
	s.Ctl("revoke", "global").OK()
	require.NoError(t, input.Close())
	require.NotContains(t, run.Wait().Exits(77, "not started"), "acted")
}

// Only the end of a command that has started is followed by --on-close.
func TestASupervisorThatDiesJustAfterTheForkHasStartedTheCommand(t *testing.T) {
	s := serve(t)
	rig.Run(t, append(walled(s, "die-at-the-fork"), "--", "sleep", "600")...).Exits(77, "ended the command: the supervisor died")
	rig.Run(t, append(walled(s, "die-before"), "--", "sleep", "600")...).Exits(77, "not started: the supervisor died")
}

func TestAFallenWallOrAFrozenRunEndsAConfinedAgent(t *testing.T) {
	s := serve(t)
	rig.Run(t, append(walled(s, "fall"), "--", "sleep", "600")...).Exits(77, "a helper died", "the wall's end")
	rig.Run(t, append(walled(s, "fall-at-once"), "--", "sleep", "600")...).Exits(77, "not started: a helper has gone")
	confined, plain := startAgent(t, walled(s, "stand"), idles), startAgent(t, onHost(s), idles)
	plain.Signal(unix.SIGSTOP)
	confined.Signal(unix.SIGSTOP)
	rig.Until(t, "the agent's end", func() bool { return !confined.alive() })
	confined.Signal(unix.SIGCONT)
	confined.requireEnded("run was frozen")
	plain.Signal(unix.SIGCONT)
	time.Sleep(500 * time.Millisecond)
	require.True(t, plain.alive())
}

// A helper is still cancelling orders when --on-close ends, and must not be killed with what that leaves.
func TestAsAFirstProcessOnCloseEndsNothingOutsideIt(t *testing.T) {
	s := granted(t)
	s.Profile("queen", "")
	a := rig.Start(t, append([]string{"unshare", "--pid", "--kill-child", "--mount-proc"}, s.Command("control-gate",
		"run", "--profile", "queen", "--on-close", "cat /proc/1/comm", "--", "sh", "-c", "echo started; sleep 600")...)...)
	a.Await("started")
	s.Ctl("revoke", "global").OK()
	a.Wait().Exits(77, "gate-supervisor")
}
