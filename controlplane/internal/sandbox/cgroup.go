package sandbox

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/filelock"
)

const (
	cgroupMount  = "/sys/fs/cgroup"
	cgroupPrefix = "control-gate-"
	// What is kept back from the agent under a limit, for the supervisor and its helpers. It is
	// never more than half of the pids or a quarter of the memory.
	keptPIDs   = 256
	keptMemory = 256 << 20
	noLimit    = 1 << 60
)

// Cgroup is the agent's own, below the one that we were started in, so that every limit on that
// still holds. However many processes the agent has, they get one share of the CPU, and they
// reach their limits before we reach ours. The zero value is no cgroup.
type Cgroup struct {
	Unified string   // version 2
	Legacy  []string // version 1 has one for each controller
}

// NewCgroup makes what the host allows, which may be nothing. Call it before this process has children.
func NewCgroup() (c Cgroup, remove func()) {
	var undo []func()
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		own := filepath.Join(cgroupMount, controllers, path)
		if _, err := os.Stat(cgroupMount + "/unified"); controllers == "" && err == nil {
			own = filepath.Join(cgroupMount, "unified", path)
		}
		switch {
		case controllers == "" && isDelegated(own):
			c.Unified = split(own, &undo)
		case strings.Contains(","+controllers+",", ",cpu,") || len(limitsBelow(own)) > 0 && controllers != "":
			if child := makeChild(own, &undo); child != "" {
				setLimits(child)
				c.Legacy = append(c.Legacy, child)
			}
		}
	}
	return c, func() {
		for _, step := range slices.Backward(undo) {
			step()
		}
	}
}

// isDelegated reports whether systemd has given a cgroup away (Delegate=yes), to us alone, on a
// kernel that can start a child in another. Linux 5.7 can, and 5.14 shows it by cgroup.kill.
func isDelegated(own string) bool {
	_, unmarked := unix.Getxattr(own, "trusted.delegate", nil)
	_, tooOld := os.Stat(own + "/cgroup.kill")
	return cmp.Or(unmarked, tooOld) == nil && readNumber(own+"/cgroup.procs") == int64(os.Getpid())
}

// split moves us aside first: a cgroup that has processes can hand no controllers down.
func split(own string, undo *[]func()) (agents string) {
	ours, agents := makeChild(own, undo), makeChild(own, undo)
	if ours == "" || agents == "" || set(ours, "cgroup.procs", "0") != nil {
		return ""
	}
	*undo = append(*undo, func() { _ = set(own, "cgroup.procs", "0") })
	for _, controller := range []string{"cpu", "pids", "memory"} {
		if set(own, "cgroup.subtree_control", "+"+controller) == nil {
			*undo = append(*undo, func() { _ = set(own, "cgroup.subtree_control", "-"+controller) })
		}
	}
	setLimits(agents)
	return agents
}

// makeChild also removes what killed runs left. A run holds a lock on its cgroups, which may be empty.
func makeChild(own string, undo *[]func()) string {
	if parent, err := lock(own, unix.LOCK_EX|unix.LOCK_NB); err == nil {
		others, _ := parent.Readdirnames(0)
		for _, other := range others {
			if strings.HasPrefix(other, cgroupPrefix) {
				if stale, err := lock(own+"/"+other, unix.LOCK_EX|unix.LOCK_NB); err == nil {
					_, _ = unix.Rmdir(stale.Name()), stale.Close()
				}
			}
		}
		_ = parent.Close()
	}
	for range 3 { // another run may sweep it away before it is locked
		child, err := os.MkdirTemp(own, cgroupPrefix)
		if err != nil {
			break
		}
		held, err := lock(child, unix.LOCK_SH)
		if _, gone := os.Stat(child); cmp.Or(err, gone) == nil {
			*undo = append(*undo, func() { _, _ = unix.Rmdir(child), held.Close() })
			_ = os.Chmod(child, 0o711) // runtimes read their limits, but nobody else may hold the lock
			return child
		}
	}
	return ""
}

func lock(folder string, how int) (*os.File, error) {
	return filelock.Open(folder, os.O_RDONLY, how)
}

// limitsBelow are the agent's limits, by file, for each that a cgroup or one above it has.
func limitsBelow(own string) map[string]int64 {
	limits := map[string]int64{}
	for _, file := range []string{"pids.max", "memory.max", "memory.high", "memory.limit_in_bytes"} {
		room := int64(math.MaxInt64)
		for folder := own; strings.HasPrefix(folder, cgroupMount); folder = filepath.Dir(folder) {
			if limit := readNumber(folder + "/" + file); limit < noLimit && file == "pids.max" {
				free := limit - readNumber(folder+"/pids.current")
				room = min(room, free-min(keptPIDs, free/2))
			} else if limit < noLimit {
				room = min(room, limit-min(keptMemory, limit/4))
			}
		}
		if room < noLimit {
			limits[file] = room
		}
	}
	return limits
}

func setLimits(child string) {
	for file, limit := range limitsBelow(filepath.Dir(child)) {
		_ = set(child, file, strconv.FormatInt(limit, 10))
	}
}

func set(cgroup, file, value string) error { return os.WriteFile(cgroup+"/"+file, []byte(value), 0) }

// openCgroup is a Cgroup that can be joined from where its files are out of sight.
type openCgroup struct {
	unified *os.File
	tasks   []*os.File
}

func (c Cgroup) open() (o openCgroup, err error) {
	if c.Unified != "" {
		o.unified, err = os.Open(c.Unified)
	}
	for _, folder := range c.Legacy {
		tasks, failure := os.OpenFile(folder+"/tasks", os.O_WRONLY, 0)
		o.tasks, err = append(o.tasks, tasks), cmp.Or(err, failure)
	}
	if err != nil {
		o.close()
		return o, fmt.Errorf("cannot open the agent's cgroup: %w", err)
	}
	return o, nil
}

// join puts the calling thread's next child there. Version 1 moves the thread itself.
func (o openCgroup) join(attributes *syscall.SysProcAttr) {
	if o.unified != nil {
		attributes.UseCgroupFD, attributes.CgroupFD = true, int(o.unified.Fd())
	}
	for _, tasks := range o.tasks {
		_, _ = tasks.WriteString("0") // the cpu controller refuses a real-time thread, which has no share anyway
	}
}

func (o openCgroup) close() {
	for _, file := range append(o.tasks, o.unified) {
		_ = file.Close()
	}
}
