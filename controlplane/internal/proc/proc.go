// Package proc reads what the kernel says about processes.
package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

// Process is one of them, at one moment.
type Process struct {
	PID, Parent int
	Name        string // only for show, or beside other proof: anyone can take any
	Started     uint64 // tells it from a later one with its number
	Dead        bool   // it only waits to be collected
}

// OwnNamespace names this process's PID namespace. It is "" if /proc is that of another, whose
// numbers would mean strangers here.
var OwnNamespace = sync.OnceValue(func() string {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return ""
	}
	return Process{PID: os.Getpid()}.Namespace()
})

var errForeign = errors.New("/proc is missing, or is that of another PID namespace")

// Look fails for a process that has gone.
func Look(pid int) (Process, error) {
	p := Process{PID: pid}
	content, err := os.ReadFile(p.Path("stat"))
	stat := string(content)
	opening, closing := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[closing+1:]) // from the third field of proc_pid_stat(5) on
	if len(fields) < 20 || OwnNamespace() == "" {
		return Process{}, cmp.Or(err, errForeign)
	}
	p.Name, p.Dead = stat[opening+1:closing], fields[0] == "X" || fields[0] == "Z" && fields[17] == "1"
	p.Parent, _ = strconv.Atoi(fields[1])
	p.Started, _ = strconv.ParseUint(fields[19], 10, 64)
	return p, nil
}

// All returns those that it can see. An error means that there may be more.
func All() (all []Process, err error) {
	if OwnNamespace() == "" {
		return nil, errForeign
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notNumber := strconv.Atoi(entry.Name())
		if notNumber != nil {
			continue
		}
		if p, unread := Look(pid); unread == nil {
			all = append(all, p)
		} else if errors.Is(unread, os.ErrPermission) {
			err = unread
		}
	}
	return all, err
}

// Path names one of the process's files.
func (p Process) Path(name string) string { return "/proc/" + strconv.Itoa(p.PID) + "/" + name }

// Namespace names its PID namespace, or is "".
func (p Process) Namespace() string {
	name, _ := os.Readlink(p.Path("ns/pid"))
	return name
}

// Identity is who a process is. It is the zero value for one that has gone.
type Identity struct {
	UIDs     []int // real, effective and saved
	InnerPID int   // its number in its own PID namespace
}

// Identity looks again.
func (p Process) Identity() Identity { return identityIn(p.Path("status")) }

func identityIn(path string) (id Identity) {
	status, _ := os.ReadFile(path)
	for line := range strings.Lines(string(status)) {
		if uids, found := strings.CutPrefix(line, "Uid:"); found {
			id.UIDs = make([]int, 3)
			_, _ = fmt.Sscan(uids, &id.UIDs[0], &id.UIDs[1], &id.UIDs[2])
		} else if strings.HasPrefix(line, "NSpid:") {
			id.InnerPID, _ = strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, '\t')+1:]))
		}
	}
	return id
}

// OwnThreads are numbered as in our own PID namespace, which /proc need not be that of.
func OwnThreads() (threads []int) {
	tasks, _ := os.ReadDir("/proc/self/task")
	for _, task := range tasks {
		if id := identityIn("/proc/self/task/" + task.Name() + "/status").InnerPID; id != 0 {
			threads = append(threads, id)
		}
	}
	return threads
}
