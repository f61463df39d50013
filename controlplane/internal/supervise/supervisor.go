package supervise

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const onCloseLimit = 30 * time.Second

// guard turns verdicts into kills, in the goroutine that got them, so that nothing stands between.
type guard struct {
	mutex  sync.Mutex
	off    bool
	first  chan gateclient.Verdict // the first verdict
	denial chan gateclient.Verdict // the first denial
}

func (g *guard) take(verdict gateclient.Verdict) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.off {
		return false
	}
	if isEmergency(verdict) {
		signalAll(unix.SIGKILL)
	}
	offer(g.first, verdict)
	if !verdict.Allow {
		offer(g.denial, verdict)
	}
	return true
}

// standDown keeps the guard from killing what runs after the command.
func (g *guard) standDown() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.off = true
}

func offer(channel chan<- gateclient.Verdict, verdict gateclient.Verdict) {
	select {
	case channel <- verdict:
	default:
	}
}

func isEmergency(verdict gateclient.Verdict) bool {
	return verdict.Cause == controlplane.CauseEmergency || verdict.Cause == gateclient.CauseNoAnswer
}

// supervise runs in the first process of a PID namespace.
func (job Job) supervise(agent account.Account, streams [3]*os.File, signals <-chan os.Signal) (int, error) {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("cannot forbid tracing: %w", err)
	}
	g := guard{first: make(chan gateclient.Verdict, 1), denial: make(chan gateclient.Verdict, 1)}
	go job.follow(g.take)
	if verdict := <-g.first; !verdict.Allow {
		return job.refuse(verdict), nil
	}
	tidyTerminal := rememberTerminal(streams)
	command, err := start(agent, streams, job.Command)
	if err != nil {
		job.Warn(err.Error())
		return startFailureCode(err), nil
	}
	var denial gateclient.Verdict
	for running := true; running; {
		select {
		case caught := <-signals:
			command.pass(caught.(syscall.Signal))
		case denial = <-g.denial:
			running = false
		case <-command.exited:
			running = false
		}
	}
	if isEmergency(denial) {
		command.endAll(0)
	} else {
		command.endAll(job.Grace)
	}
	g.standDown()
	if denial.Cause == "" && len(g.denial) > 0 {
		denial = <-g.denial // it came as the command exited, or was the reason
	}
	if denial.Cause == "" {
		return exitCode(command.status), nil
	}
	job.afterClosing(agent, streams, tidyTerminal(), denial)
	return ExitClosed, nil
}

// afterClosing does not wait long for its own message: the command may have clogged stderr.
func (job Job) afterClosing(agent account.Account, streams [3]*os.File, reset string, denial gateclient.Verdict) {
	tell := func(message string) {
		message, reset = reset+"control-gate: "+text.Line(message)+"\n", ""
		told := make(chan struct{})
		go func() {
			_, _ = streams[2].WriteString(message)
			close(told)
		}()
		waitFor(told, 100*time.Millisecond)
	}
	tell("ended the command: " + denial.Reason)
	if job.OnClose == "" {
		return
	}
	handler, err := start(agent, streams, []string{"/bin/sh", "-c", job.OnClose})
	if err != nil {
		tell("--on-close: " + err.Error())
		return
	}
	inTime := waitFor(handler.exited, onCloseLimit)
	handler.endAll(0)
	if !inTime {
		tell("--on-close was killed after " + onCloseLimit.String())
	} else if code := exitCode(handler.status); code != 0 {
		tell(fmt.Sprintf("--on-close failed with exit code %d", code))
	}
}

func waitFor(event <-chan struct{}, limit time.Duration) (inTime bool) {
	select {
	case <-event:
		return true
	case <-time.After(limit):
		return false
	}
}

// startFailureCode follows the shell.
func startFailureCode(err error) int {
	if errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOEXEC) {
		return 126
	}
	return 127
}
