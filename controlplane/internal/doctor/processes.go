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
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// process is what the kernel says about one. Its name is only for show, since anyone can take any.
type process struct {
	name, namespace string
	parent          int
	uids            []string // real, effective and saved
	leadsNamespace  bool
}

func everyProcess() (map[int]process, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc is missing, or is that of another PID namespace")
	} else if os.Geteuid() != 0 {
		return nil, errors.New("only root can see them all")
	}
	entries, err := os.ReadDir("/proc")
	all := map[int]process{}
	for _, entry := range entries {
		pid, notNumber := strconv.Atoi(entry.Name())
		if notNumber != nil {
			continue
		}
		status, unread := os.ReadFile("/proc/" + entry.Name() + "/status")
		if errors.Is(unread, os.ErrPermission) {
			return nil, unread
		}
		field := func(name string) string {
			_, rest, _ := strings.Cut("\n"+string(status), "\n"+name+":")
			value, _, _ := strings.Cut(rest, "\n")
			return value
		}
		uids, isDead := strings.Fields(field("Uid")), strings.HasPrefix(field("State"), "\tZ") && field("Threads") == "\t1"
		if len(uids) == 4 && !isDead {
			p := process{name: strings.TrimSpace(field("Name")), uids: uids[:3], leadsNamespace: strings.HasSuffix(field("NSpid"), "\t1")}
			p.parent, _ = strconv.Atoi(strings.TrimSpace(field("PPid")))
			p.namespace, _ = os.Readlink("/proc/" + entry.Name() + "/ns/pid")
			all[pid] = p
		}
	}
	return all, err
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
	all, err := everyProcess()
	isAgents := func(p process) bool { return slices.Contains(p.uids, strconv.Itoa(agent.UID)) }
	isOurs := func(pid int) bool { return e.isOurProgram(fmt.Sprintf("/proc/%d/exe", pid)) }
	supervised, launchers := map[string]bool{}, map[int]bool{}
	for pid, p := range all {
		// Only root builds a wall, so a confined agent's own supervisor proves nothing.
		if !p.leadsNamespace || p.namespace == "" || agent.profiles != nil && isAgents(p) {
			continue
		}
		// A listed run may be older than the program, after an upgrade.
		if slices.ContainsFunc(running, func(run runs.Run) bool { return run.PID == pid }) || isOurs(pid) {
			supervised[p.namespace], launchers[p.parent] = true, isOurs(p.parent)
		}
	}
	outside := map[int]process{}
	for pid, p := range all {
		if !isAgents(p) || launchers[pid] {
			continue
		}
		above := p // a run may hold further namespaces
		for steps := len(all); steps > 0 && above.parent != 0 && !supervised[above.namespace]; steps-- {
			above = all[above.parent]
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
		e.find(fmt.Sprintf("%s has a process outside run, which no stop would end: %d (%s)%s", agent.Name, pids[0], text.Cut(second[pids[0]].name, 64), more(len(pids))),
			"sudo kill -KILL "+strings.Trim(fmt.Sprint(pids), "[]")+"  # first see what started it: ps -f -U "+strconv.Itoa(agent.UID))
	}
}
