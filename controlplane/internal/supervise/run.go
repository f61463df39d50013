package supervise

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/priority"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// run is a Job as the process outside sees it.
type run struct {
	Job
	confinement Confinement // never nil
	plan        plan
	handler     sandbox.Sandbox
	handed      []*os.File
	signals     chan os.Signal
	terminal    *sandbox.Terminal
	recorder    *activity.Recorder // nil if no install is in sight
	started     bool
}

// Run returns the exit code, once no descendant is left.
func (job Job) Run() (code int, err error) {
	if isLaunched() {
		job.superviseAsLaunched()
		return 0, nil
	}
	r := &run{Job: job, confinement: cmp.Or[Confinement](job.Confinement, unconfined{})}
	if err := r.prepare(); err != nil {
		return 0, err
	}
	r.signals = catchSignals()
	if r.Socket == "" {
		r.recorder = activity.Open(r.Root)
		defer r.recorder.Close()
	}
	if !r.isContainerInit() && os.Geteuid() == 0 {
		var remove func()
		r.plan.Cgroup, remove = sandbox.NewCgroup()
		defer remove()
	}
	if r.handed, err = r.confinement.Begin(r.recorder.Record); err != nil {
		return 0, err
	}
	outcome, err := r.awaitAndMonitor()
	priority.StopPacing()
	var beside sync.WaitGroup
	beside.Go(r.confinement.End)
	defer beside.Wait()
	if err != nil {
		outcome = ending{Code: 1, Failure: err.Error()}
	}
	r.finish(outcome)
	return outcome.Code, nil
}

func (r *run) prepare() (err error) {
	if err = sandbox.CloseInherited(); err != nil {
		return err
	}
	if r.plan.Sandbox, err = r.Sandbox.Resolve(); err != nil {
		return err
	}
	agent := r.plan.Sandbox.Account
	r.Name = cmp.Or(r.Name, agent.Name)
	if err := r.vet(agent); err != nil {
		return err
	}
	r.handler, err = r.OnClose.sandbox(agent)
	return err
}

// awaitStart waits for the gates and the last checks. Unless the command may start, end or err says why.
func (r *run) awaitStart(ready func() error) (mayStart bool, end ending, err error) {
	if r.Wait && ready() != nil { // otherwise it gets ready while the supervisor starts
		return false, ending{}, ready()
	}
	for first, vetted := r.firstVerdict(r.Wait), make(chan error, 1); ; {
		select {
		case caught := <-r.signals:
			return false, ending{Code: exitCode(syscall.WaitStatus(caught.(syscall.Signal)))}, nil
		case verdict := <-first:
			if !verdict.Allow {
				return false, ending{Code: ExitClosed, Denial: verdict}, ready()
			}
			go func() { vetted <- r.vetAtStart() }()
		case err := <-vetted:
			return err == nil, ending{}, err
		}
	}
}

func (r *run) vetAtStart() error {
	if r.Wait { // Docker may have started meanwhile
		if err := r.vet(r.plan.Sandbox.Account); err != nil {
			return err
		}
	}
	return r.confinement.Vet()
}

func (r *run) awaitAndMonitor() (ending, error) {
	closeHanded := sync.OnceFunc(func() {
		for _, file := range r.handed {
			_ = file.Close()
		}
	})
	defer closeHanded()
	ready := sync.OnceValue(r.confinement.AwaitReady)
	mayStart, end, err := r.awaitStart(ready)
	if !mayStart {
		return end, err
	}
	agent := r.plan.Sandbox.Account
	if r.Socket == "" && r.Root.IsTrial() {
		r.Warn("this is a trial install: the command runs as its owner, and could open its own gates")
	}
	if r.terminal, err = sandbox.OpenTerminal(agent, !r.isContainerInit()); err != nil {
		return ending{}, fmt.Errorf("cannot give the command a terminal: %w", err)
	}
	r.plan.Background = r.terminal.Awaited()
	supervisor, err := r.launch(os.Args[1:], r.terminal.Streams, r.handed)
	if closeHanded(); err != nil {
		return ending{}, err
	}
	if reserveThreads(); ready() != nil {
		supervisor.kill()
		return ending{}, ready()
	}
	if r.Socket == "" {
		unlist, err := runs.Register(r.Root, runs.Run{
			Name: r.Name, User: agent.Name, Since: time.Now(), Confined: r.Confinement != nil,
			Gates: strings.Fields(r.Gates.String()), PID: supervisor.pid(),
		})
		if err == nil {
			defer unlist()
		} else if !r.isContainerInit() { // a container may have nowhere to write
			supervisor.kill()
			return ending{}, fmt.Errorf("cannot list the run, so a stop could not wait for it: %w", err)
		}
	}
	if !r.isContainerInit() {
		priority.Raise()
	}
	send(supervisor.link, r.plan)
	return (&monitor{launched: supervisor, keyboard: r.terminal.Keyboard, started: r.recordStart}).run(r.signals), nil
}

func (r *run) recordStart() {
	r.started = true
	r.record("started "+filepath.Base(r.Command[0]), "")
}

// record adds an event of the run, which is an allow unless it has a cause.
func (r *run) record(what string, cause controlplane.Cause) {
	r.recorder.Record(activity.Event{Agent: r.Name, Kind: activity.Run, What: what, Allow: cause == "", Cause: cause, Needs: r.Gates})
}

// finish tells and records the end, and runs --on-close. Only the output of a command that ended
// by itself is waited for without a limit.
func (r *run) finish(end ending) {
	if end.Denial.Cause == CauseSupervisor {
		end.Denial = r.realCause(end.Denial)
	}
	out := newOutput(r.terminal)
	switch denial := end.Denial; {
	case end.Failure != "":
		r.record("not started: "+end.Failure, causeFailed)
		out.tell(end.Failure)
	case denial.Cause != "" && !r.started:
		r.record("not started: "+denial.Reason, denial.Cause)
		out.tell("not started: " + denial.Reason)
	case denial.Cause != "":
		r.record("ended: "+denial.Reason, denial.Cause)
		out.tidy()
		out.tell("ended the command: " + denial.Reason)
		r.runHandler(out)
	case r.started:
		r.record(fmt.Sprintf("exited with code %d", end.Code), "")
	}
	out.close(end.Denial.Cause == "" && r.started, r.signals)
}

// realCause looks for the closing behind a supervisor's end: a stop kills one that is slow.
func (r *run) realCause(fault gateclient.Verdict) gateclient.Verdict {
	select {
	case verdict := <-r.firstVerdict(false):
		if verdict.Cause == controlplane.CauseEmergency {
			return verdict
		}
	case <-time.After(watch.AfterThaw):
	}
	return fault
}
