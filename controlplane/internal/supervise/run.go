// Package supervise runs a command while its gates are open, and ends all of it when one closes.
//
// The supervisor is the first process of a PID namespace. Nothing can leave that namespace,
// one kill(-1) reaches everything in it, and the kernel ends it all if the supervisor dies.
package supervise

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// ExitClosed says that a gate refused or ended the command.
const ExitClosed = 77

// Job is a command and the terms on which it runs.
type Job struct {
	Root    layout.Root
	Socket  string // if set, verdicts come from the server and not from Root
	Gates   controlplane.Set
	User    string
	Wait    bool
	Grace   time.Duration
	OnClose string
	Command []string
	Warn    func(message string)
}

// Run returns the exit code for the supervisor, once no descendant is left.
func (job Job) Run() (int, error) {
	agent, err := job.agent()
	if err != nil {
		return 0, err
	}
	if isLaunched() {
		signals := followLifeline()
		if err := mountOwnProc(); err != nil {
			job.Warn("the command keeps the outer /proc: " + err.Error())
		}
		return job.supervise(agent, ownStreams(), signals)
	}
	if err := job.vet(agent); err != nil {
		return 0, err
	}
	signals, first := catchSignals(), make(chan gateclient.Verdict, 1)
	go func() { first <- job.firstVerdict() }()
	select {
	case caught := <-signals:
		return exitCode(syscall.WaitStatus(caught.(syscall.Signal))), nil
	case verdict := <-first:
		if !verdict.Allow {
			return job.refuse(verdict), nil
		}
	}
	if err := job.vet(agent); err != nil { // Docker may have started during the wait
		return 0, err
	}
	if job.Socket == "" && job.Root.IsTrial() {
		job.Warn("this is a trial install: the command runs as its owner, and could open its own gates")
	}
	terminal, err := openTerminal(agent)
	if err != nil {
		return 0, fmt.Errorf("cannot give the command a terminal: %w", err)
	}
	defer terminal.close()
	if os.Getpid() == 1 {
		return job.supervise(agent, terminal.streams, signals)
	}
	return launch(terminal.streams, signals)
}

func (job Job) refuse(verdict gateclient.Verdict) int {
	job.Warn("not started: " + verdict.Reason)
	return ExitClosed
}

func (job Job) agent() (account.Account, error) {
	if job.User == "" {
		return account.Account{Name: "uid " + strconv.Itoa(os.Geteuid()), UID: os.Geteuid()}, nil
	}
	return account.Lookup(job.User)
}

// vet refuses an agent that could open its own gates. A container's root is no host root, as
// long as the state is out of its sight.
func (job Job) vet(agent account.Account) error {
	containerRoot := job.Socket != "" && os.Getpid() == 1 && !job.Root.Has(layout.StateFile(controlplane.EmergencyStop))
	if agent.UID == 0 && !containerRoot {
		return errors.New("the command must not run as root, which could open its own gates; name another user with --user")
	}
	if err := requirePowerToKill(); err != nil {
		return err
	}
	if socket, err := agent.DockerSocket(); err != nil {
		return err
	} else if socket != "" {
		return fmt.Errorf("%s can reach %s, which is as good as root; take that access away or name another --user", agent.Name, socket)
	}
	if job.Socket == "" {
		return job.Root.RequireReadable()
	}
	return nil
}

// firstVerdict is the first allow or, without Wait, the first verdict.
func (job Job) firstVerdict() (verdict gateclient.Verdict) {
	var told gateclient.Verdict
	job.follow(func(next gateclient.Verdict) bool {
		if verdict = next; verdict.Allow || !job.Wait {
			return false
		}
		if verdict.Cause != told.Cause {
			job.Warn("waiting: " + verdict.Reason)
			told = verdict
		}
		return true
	})
	return verdict
}
