package rig

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Uids without an account or any privilege.
const (
	Agent    = "4242"
	Stranger = "4343"
)

// patience only turns a hang into a failure. No test depends on how fast something is.
const patience = time.Minute

// Result is how a command ended.
type Result struct {
	Out, Err string
	Code     int // -1 if a signal ended it
	t        testing.TB
	command  string
}

// OK requires exit 0 and these pieces of output, and returns stdout.
func (r Result) OK(pieces ...string) string {
	r.t.Helper()
	return r.Exits(0, pieces...)
}

// Exits requires an exit code and these pieces of output, and returns stdout.
func (r Result) Exits(code int, pieces ...string) string {
	r.t.Helper()
	require.Equal(r.t, code, r.Code, "%.300s\n%s%s", r.command, r.Out, r.Err)
	for _, piece := range pieces {
		require.Contains(r.t, r.Out+r.Err, piece, "%.300s", r.command)
	}
	return r.Out
}

// Process is a command that is running.
type Process struct {
	*exec.Cmd
	t        testing.TB
	out, err *output
	ended    chan struct{}
}

// Run runs a command to its end.
func Run(t testing.TB, argv ...string) Result { return Start(t, argv...).Wait() }

// Feed runs a command with this input.
func Feed(t testing.TB, input string, argv ...string) Result {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin = strings.NewReader(input)
	return StartCommand(t, command).Wait()
}

// Start starts a command, which is killed when the test ends.
func Start(t testing.TB, argv ...string) *Process {
	return StartCommand(t, exec.Command(argv[0], argv[1:]...))
}

// StartCommand is Start for a prepared command. It collects the streams that are not set.
func StartCommand(t testing.TB, command *exec.Cmd) *Process {
	p := &Process{Cmd: command, t: t, out: newOutput(t), err: newOutput(t), ended: make(chan struct{})}
	if command.Stdout == nil {
		command.Stdout = p.out.file
	}
	if command.Stderr == nil {
		command.Stderr = p.err.file
	}
	command.WaitDelay = time.Second // for input that is never read
	require.NoError(t, command.Start())
	go func() {
		_ = p.Cmd.Wait()
		p.out.close()
		p.err.close()
		close(p.ended)
	}()
	t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.ended
	})
	return p
}

// Wait waits for the end.
func (p *Process) Wait() Result {
	select {
	case <-p.ended:
	case <-time.After(patience):
		require.FailNow(p.t, "the command hangs", "%s\n%s", p.Cmd, p.Said())
	}
	return Result{p.out.String(), p.err.String(), p.ProcessState.ExitCode(), p.t, p.String()}
}

// Running reports whether the command has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Said is the output so far.
func (p *Process) Said() string { return p.out.String() + p.err.String() }

// Await waits for a piece of output.
func (p *Process) Await(piece string) {
	p.t.Helper()
	Until(p.t, "the output "+piece, func() bool { return !p.Running() || strings.Contains(p.Said(), piece) })
	require.Contains(p.t, p.Said(), piece)
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) { require.NoError(p.t, p.Process.Signal(signal)) }

// Freeze returns once every thread has stopped. After the signal alone, one may still answer.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Until(p.t, "the freeze", func() bool {
		var info unix.Siginfo
		require.NoError(p.t, unix.Waitid(unix.P_PID, p.Process.Pid, &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil))
		return info.Signo != 0
	})
}

// Until waits for a condition.
func Until(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !met(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// As wraps a command so that it runs as another uid.
func As(t testing.TB, uid string, argv ...string) []string {
	NeedRoot(t)
	return append([]string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"}, argv...)
}

// Inside wraps a command so that it runs in a mount namespace of its own, after a shell script.
func Inside(t testing.TB, setUp string, argv ...string) []string {
	NeedRoot(t)
	return append([]string{"unshare", "--mount", "sh", "-ec", setUp + "\nexec \"$@\"", "sh"}, argv...)
}
