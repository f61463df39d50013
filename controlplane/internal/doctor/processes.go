package doctor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/proc"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

type process struct {
	proc.Process
	proc.Identity
	namespace string
}

func livingProcesses() (map[int]process, error) {
	all, err := proc.All()
	if err == nil && os.Geteuid() != 0 {
		err = errors.New("only root can see them all")
	}
	living := map[int]process{}
	for _, p := range all {
		if !p.Dead {
			living[p.PID] = process{p, p.Identity(), p.Namespace()}
		}
	}
	return living, err
}

// isOurProgram takes a copy of this install's control-gate too, as a container has one.
func (e *Exam) isOurProgram(path string) bool {
	own := e.Root.Path(layout.Bin + "/control-gate")
	ours, err := os.Stat(own)
	theirs, otherErr := os.Stat(path)
	if err != nil || otherErr != nil || ours.Size() != theirs.Size() {
		return false
	} else if os.SameFile(ours, theirs) {
		return true
	}
	want, err := os.ReadFile(own)
	got, otherErr := os.ReadFile(path)
	return err == nil && otherErr == nil && bytes.Equal(want, got)
}

// outsideRuns finds the user's processes that no supervisor would end.
func (e *Exam) outsideRuns(agent agentUser, running []runs.Run) (map[int]process, error) {
	all, err := livingProcesses()
	isAgents := func(p process) bool { return slices.Contains(p.UIDs, agent.UID) }
	isOurs := func(pid int) bool { return e.isOurProgram(proc.Process{PID: pid}.Path("exe")) }
	supervised, launchers := map[string]bool{}, map[int]bool{}
	for pid, p := range all {
		// Only root builds a wall, so a confined agent's own supervisor proves nothing.
		if p.InnerPID != 1 || p.namespace == "" || agent.profiles != nil && isAgents(p) {
			continue
		}
		// A listed run may be older than the program, after an upgrade.
		if slices.ContainsFunc(running, func(run runs.Run) bool { return run.PID == pid }) || isOurs(pid) {
			supervised[p.namespace], launchers[p.Parent] = true, isOurs(p.Parent)
		}
	}
	outside := map[int]process{}
	for pid, p := range all {
		if !isAgents(p) || launchers[pid] {
			continue
		}
		above := p // a run may hold further namespaces
		for steps := len(all); steps > 0 && above.Parent != 0 && !supervised[above.namespace]; steps-- {
			above = all[above.Parent]
		}
		if !supervised[above.namespace] {
			outside[pid] = p
		}
	}
	return outside, err
}

// strayProcesses looks twice, since one look can catch a run half started or half ended.
func (e *Exam) strayProcesses(agent agentUser, running []runs.Run) {
	first, err := e.outsideRuns(agent, running)
	second, secondErr := e.outsideRuns(agent, running)
	if err := cmp.Or(err, secondErr); err != nil {
		e.find("cannot tell which processes "+agent.Name+" has: "+err.Error(), withSudo+", on the host")
	} else if len(first) > 0 && len(second) > 0 {
		pids := slices.Sorted(maps.Keys(second))
		e.find(fmt.Sprintf("%s has a process outside run, which no stop would end: %d (%s)%s", agent.Name, pids[0], text.Cut(second[pids[0]].Name, 64), more(len(pids))),
			"sudo kill -KILL "+strings.Trim(fmt.Sprint(pids), "[]")+"  # first see what started it: ps -f -U "+strconv.Itoa(agent.UID))
	}
}
