package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
)

const (
	// launchedName is argv[0] of the supervisor that launch starts.
	launchedName   = "control-gate: supervisor"
	handedVariable = "CONTROL_GATE_HANDED"
)

// The descriptors that a supervisor is launched with.
const (
	linkFD = 3 + iota
	alarmFD
	firstHandedFD
)

func isLaunched() bool { return os.Args[0] == launchedName && os.Getpid() == 1 }

// Handed returns the files from Confinement.Begin in the supervisor, and nil elsewhere.
var Handed = sync.OnceValue(func() []*os.File {
	if !isLaunched() {
		return nil
	}
	count, _ := strconv.Atoi(os.Getenv(handedVariable))
	files := make([]*os.File, count)
	for i := range files {
		unix.CloseOnExec(firstHandedFD + i)
		files[i] = os.NewFile(uintptr(firstHandedFD+i), "handed")
	}
	return files
})

// launched is a supervisor, as seen from outside. It waits for its plan.
type launched struct {
	link
	reports <-chan report
	process *os.Process // nil if it is a part of this process
	exited  chan struct{}
	alarm   *os.File // ends with the supervisor; see suspend
}

// isContainerInit reports whether this process is a container's first, and so the supervisor itself.
func (job Job) isContainerInit() bool { return os.Getpid() == 1 && job.Confinement == nil }

// launch runs this program again, with these arguments, as the first process of a new PID namespace.
func (job Job) launch(args []string, streams [3]*os.File, handed []*os.File) (*launched, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	l, far := &launched{link: newLink(pair[0]), exited: make(chan struct{})}, newLink(pair[1])
	l.reports = receive[report](l.link)
	if job.isContainerInit() {
		go func() {
			job.supervise(far, streams)
			close(l.exited)
		}()
		return l, nil
	}
	alarm, farAlarm, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = far.Close(), farAlarm.Close() }()
	attributes := &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL, Cloneflags: unix.CLONE_NEWPID}
	attributes.Ctty, attributes.Setctty = sandbox.TerminalAmong(streams)
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN} // to mount /proc
	}
	runtime.LockOSThread() // Pdeathsig follows this thread
	l.process, err = os.StartProcess("/proc/self/exe", append([]string{launchedName}, args...), &os.ProcAttr{
		Files: append(append(streams[:], far.File, farAlarm), handed...), Sys: attributes,
		Env: append([]string{handedVariable + "=" + strconv.Itoa(len(handed))}, os.Environ()...),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make a PID namespace (%w), and without one a descendant could outlive a stop; %s",
			cmp.Or(errors.Unwrap(err), err), cmp.Or(obstacle(err), "run as root on the host, or as a container's first process"))
	}
	l.alarm = alarm
	go func() {
		// It is not collected yet, so that its number stays its own for as long as we might kill it.
		for errors.Is(unix.Waitid(unix.P_PID, l.process.Pid, &unix.Siginfo{}, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		close(l.exited)
	}()
	return l, nil
}

// obstacle names the security module that is likely behind a refusal, or is "".
func obstacle(err error) string {
	isOn := func(path string) bool {
		content, _ := os.ReadFile(path)
		return strings.TrimSpace(string(content)) == "1"
	}
	switch {
	case !errors.Is(err, os.ErrPermission):
	case os.Geteuid() != 0 && isOn("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"):
		return "AppArmor limits user namespaces here (kernel.apparmor_restrict_unprivileged_userns): use sudo with --user, or see installing.md, \"When a security module blocks run\""
	case isOn("/sys/fs/selinux/enforce"):
		return "SELinux is enforcing, and may forbid it: see installing.md, \"When a security module blocks run\""
	}
	return ""
}

func (l *launched) pid() int {
	if l.process == nil {
		return os.Getpid()
	}
	return l.process.Pid
}

// kill ends a supervisor and all below it. It gives up on what the kernel cannot end.
func (l *launched) kill() {
	if l.process == nil {
		signalAll(unix.SIGKILL)
	} else if _ = l.process.Kill(); !waitFor(l.exited, 50*time.Millisecond) {
		runs.Kill(l.process.Pid)
	}
	l.collect()
}

// collect gives up on a supervisor that hangs on a disk.
func (l *launched) collect() {
	if waitFor(l.exited, runs.Patience) && l.process != nil {
		_, _ = l.process.Wait()
	}
}
