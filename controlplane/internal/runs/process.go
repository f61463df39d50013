package runs

import (
	"os"
	"slices"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/proc"
)

// SupervisorName is what a supervisor calls itself in /proc, before it looks at the gates.
const SupervisorName = "gate-supervisor"

// leadsNamespace reports whether this is that user's, and the first process of a namespace below ours.
func leadsNamespace(p proc.Process, uid int) bool {
	id := p.Identity()
	return id.InnerPID == 1 && p.PID != 1 && slices.Index(id.UIDs, uid) == 0
}

// kill looks again once it holds the process, whose number may have passed to another.
func kill(p proc.Process) {
	held, _ := os.FindProcess(p.PID)
	defer func() { _ = held.Release() }()
	if now, err := proc.Look(p.PID); err == nil && now.Started == p.Started {
		_ = held.Kill()
	}
}

// family holds each process's children.
type family map[int][]proc.Process

func everyProcess() family {
	f := family{}
	all, _ := proc.All() // the kernel ends those that are out of sight with their supervisor
	for _, p := range all {
		f[p.Parent] = append(f[p.Parent], p)
	}
	return f
}

// take removes a process's descendants from the family, and returns them.
func (f family) take(pid int) []proc.Process {
	below := []proc.Process{{PID: pid}}
	for i := 0; i < len(below); i++ {
		below = append(below, f[below[i].PID]...)
		delete(f, below[i].PID)
	}
	return below[1:]
}

// Kill kills the caller's child, a supervisor, with all below it.
func Kill(pid int) {
	if p, err := proc.Look(pid); err == nil {
		everyProcess().kill(p)
	}
}

// kill does not leave the descendants to the kernel, which ends them only once the supervisor
// gets to run, and that may be frozen, starved or stuck on a disk.
func (f family) kill(supervisor proc.Process) (below []proc.Process) {
	kill(supervisor)
	below = f.take(supervisor.PID)
	for _, p := range below {
		kill(p)
	}
	return below
}
