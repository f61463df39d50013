package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/priority"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// guard turns verdicts into kills, in the goroutine that got them.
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
	trySend(g.first, verdict)
	if !verdict.Allow {
		trySend(g.denial, verdict)
	}
	return true
}

// standDown keeps the guard from killing what runs after the command, and returns a denial that nobody took.
func (g *guard) standDown() (denial gateclient.Verdict) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.off = true; len(g.denial) > 0 {
		denial = <-g.denial
	}
	return denial
}

// superviseAsLaunched is the whole life of a launched supervisor.
func (job Job) superviseAsLaunched() {
	catchSignals() // and drop them: a signal to the whole service also comes over the link
	sandbox.NameThreads(runs.SupervisorName)
	job.supervise(newLink(linkFD), sandbox.OwnStreams())
	_ = unix.Close(alarmFD) // a thread that hangs on a disk would keep it open
}

// supervise runs in the first process of a PID namespace. It writes to no stream once the
// command has started, since the command may have clogged them.
func (job Job) supervise(outside link, streams [3]*os.File) {
	var p plan
	if outside.decoder.Decode(&p) == nil {
		end := job.guard(p, outside, streams)
		send(outside, report{End: &end})
	}
}

func (job Job) guard(p plan, outside link, streams [3]*os.File) ending {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return ending{Code: 1, Failure: "cannot forbid tracing: " + err.Error()}
	}
	ignoreSignalsFromBelow()
	g := &guard{first: make(chan gateclient.Verdict, 1), denial: make(chan gateclient.Verdict, 1)}
	defer g.standDown()
	orders := job.answer(outside, g)
	if !p.Handler {
		defer job.follow(g.take)()
		if verdict := <-g.first; !verdict.Allow {
			return ending{Code: ExitClosed, Denial: verdict}
		}
	}
	reserveThreads()
	pid, err := p.Sandbox.Start(sandbox.Command{
		Args: job.Command, Streams: streams, Cgroup: p.Cgroup, Background: p.Background,
		Mounts: job.mounts(g), Forking: func() { send(outside, report{Forking: true}) },
	})
	if err != nil {
		return notStarted(err, g.standDown())
	}
	if job.Started != nil {
		job.Started(pid)
	}
	priority.Raise()
	command := newTree(pid, streams)
	send(outside, report{Started: true})
	var denial gateclient.Verdict
	for running := true; running; {
		select {
		case o := <-orders:
			command.obey(o)
		case signal := <-command.stopped:
			send(outside, report{Stopped: signal})
		case denial = <-g.denial:
			running = false
		case <-command.exited:
			running = false
		}
	}
	if denial.Cause == "" && len(g.denial) > 0 {
		denial = <-g.denial // it came as the command exited, or was the reason
	}
	if isEmergency(denial) || p.Handler {
		command.endAll(0)
	} else {
		command.endAll(job.Grace)
	}
	if late := g.standDown(); denial.Cause == "" && (late.Cause != CauseWall || command.status.Signaled()) {
		denial = late // but a wall that falls after the command's own exit has changed nothing
	}
	if denial.Cause == "" {
		return ending{Code: exitCode(command.status)}
	}
	return ending{Code: ExitClosed, Denial: denial}
}

// notStarted names an emergency before the error, which its kill of a helper may have caused.
func notStarted(err error, denial gateclient.Verdict) ending {
	if isEmergency(denial) {
		return ending{Code: ExitClosed, Denial: denial}
	} else if failure, isExec := errors.AsType[sandbox.ExecError](err); isExec {
		return ending{Code: failure.Code(), Failure: err.Error()}
	}
	return ending{Code: 1, Failure: err.Error()}
}

// answer shows the outside that we live, and passes on the orders that are more than a beat.
// A confined agent ends if the outside freezes, which would leave it unrecorded.
func (job Job) answer(outside link, g *guard) <-chan order {
	orders := make(chan order, 16)
	frozen := watch.NewDeadline(frozenAfter, func() {
		if job.Wall != nil {
			g.take(gateclient.Verdict{Cause: CauseSupervisor, Reason: "control-gate run was frozen"})
		}
	})
	go func() {
		for o := range receive[order](outside) {
			if o.Suspended {
				frozen.Stop()
			} else if frozen.Renew(); o != (order{}) {
				trySend(orders, o)
			}
			send(outside, report{})
		}
		if isLaunched() {
			os.Exit(1) // the outside has died, and the kernel ends the namespace with us
		}
	}()
	return orders
}

func (job Job) mounts(g *guard) func(unshared error) error {
	if !isLaunched() {
		return nil // a container has its own /proc
	}
	return func(err error) error {
		if job.Wall != nil {
			if err != nil {
				return err
			}
			return job.Wall(Handed(), func(fault error) { g.take(gateclient.Verdict{Cause: CauseWall, Reason: fault.Error()}) })
		}
		if err == nil {
			err = sandbox.MountProc()
		}
		if err != nil {
			job.Warn(fmt.Sprintf("the command keeps the outer /proc: %s", cmp.Or(obstacle(err), err.Error())))
		}
		return nil
	}
}
