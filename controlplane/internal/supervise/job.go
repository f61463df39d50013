// Package supervise runs a command while its gates are open, and ends all of it when one closes.
//
// There are two processes. The supervisor is the first process of a PID namespace: nothing can
// leave that namespace, one kill(-1) reaches everything in it, and the kernel ends it all if the
// supervisor dies. It follows the gates and kills. The process that the operator started stays
// outside, and does all that may wait: the terminal, the record and --on-close. As a container's
// first process, one process plays both parts.
package supervise

import (
	"errors"
	"fmt"
	"os"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeout"
)

// ExitClosed says that a gate refused or ended the command.
const ExitClosed = 77

// Causes of an end that no gate is behind. Both are emergencies.
const (
	CauseSupervisor controlplane.Cause = "supervisor" // one of our two processes died or froze
	CauseWall       controlplane.Cause = "wall"       // a part of the confinement did
)

// Job is a command and the terms on which it runs. The supervisor is this program again, with
// the same arguments, so it builds the same Job and calls Run too.
type Job struct {
	Name    string // the agent's; by default its user's
	Root    layout.Root
	Socket  string // if set, verdicts come from the server and not from Root
	Gates   controlplane.Set
	Sandbox sandbox.Description
	Wait    bool
	Grace   time.Duration
	OnClose Handler
	Command []string
	Warn    func(message string)

	Confinement Confinement // optional
	// Wall, if set, is called in the supervisor, as root, on the thread that forks the command. That
	// thread has mounts of its own, but not yet its own /proc, and ends after the fork. An error
	// refuses the start. A later call of fail is an emergency. The supervisor collects every child,
	// so a helper's end shows only on its pipes.
	Wall func(handed []*os.File, fail func(error)) error
	// Started, if set, is called in the supervisor while the number is sure to be the command's.
	Started func(pid int)
}

// Confinement is the part of a wall that lives outside the supervisor.
type Confinement interface {
	// Begin is called once, before the wait for the gates. Its files go to the supervisor, and are then closed here.
	Begin(record func(activity.Event)) (handed []*os.File, err error)
	// AwaitReady waits for what Begin has started. No gate is waited for before that, and no command starts.
	AwaitReady() error
	// Vet is called once the gates are open, and before the supervisor looks at them. It may take long.
	Vet() error
	// End is called if Begin succeeded: once the agent is gone or was refused, beside --on-close.
	End()
}

type unconfined struct{}

func (unconfined) Begin(func(activity.Event)) ([]*os.File, error) { return nil, nil }
func (unconfined) AwaitReady() error                              { return nil }
func (unconfined) Vet() error                                     { return nil }
func (unconfined) End()                                           {}

// vet refuses an agent that could open its own gates. A container's root is no host root, as
// long as the state is out of its sight.
func (job Job) vet(agent account.Account) error {
	containerRoot := job.Socket != "" && os.Getpid() == 1 && !job.Root.Has(layout.StateFile(controlplane.EmergencyStop))
	if agent.UID == 0 && !containerRoot {
		return errors.New("the command must not run as root, which could open its own gates; name another user with --user")
	}
	if err := sandbox.RequirePowerToKill(); err != nil {
		return err
	}
	if socket, err := agent.DockerSocket(); err != nil {
		return err
	} else if socket != "" {
		return fmt.Errorf("%s can reach %s, which is as good as root; take that access away or name another --user", agent.Name, socket)
	}
	if job.Socket != "" {
		return nil
	}
	return timeout.After(silence, nil, job.Root.RequireReadable) // of a hung disk, the verdict tells
}
