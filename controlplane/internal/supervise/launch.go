package supervise

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// launchedName is argv[0] of the supervisor that launch starts.
	launchedName = "control-gate: supervisor"
	lifelineFD   = 3
)

func isLaunched() bool { return os.Args[0] == launchedName && os.Getpid() == 1 }

// catchSignals leaves alone what the caller ignores, as nohup does.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, passed := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(passed) {
			signal.Notify(signals, passed)
		}
	}
	// A closed stderr must not end the supervisor, and Ctrl-Z must not seem to pause the agent.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE, unix.SIGTSTP)
	return signals
}

// launch runs this program again as the first process of a new PID namespace, and waits for it.
// A pipe carries signals there, and its end says that this process has died.
func launch(streams [3]*os.File, signals <-chan os.Signal) (int, error) {
	far, lifeline, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	attributes := &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL, Cloneflags: unix.CLONE_NEWPID}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN} // to mount /proc
	}
	runtime.LockOSThread() // Pdeathsig follows this thread
	supervisor, err := os.StartProcess("/proc/self/exe", append([]string{launchedName}, os.Args[1:]...),
		&os.ProcAttr{Files: append(streams[:], far), Sys: attributes})
	if err != nil {
		return 0, fmt.Errorf("cannot make a PID namespace (%w), and without one a descendant could outlive a stop; "+
			"run as root on the host, or as a container's first process", err)
	}
	_ = far.Close()
	go func() {
		for caught := range signals {
			_, _ = lifeline.Write([]byte{byte(caught.(syscall.Signal))})
		}
	}()
	state, err := supervisor.Wait()
	if err != nil {
		return 0, err
	}
	return exitCode(state.Sys().(syscall.WaitStatus)), nil
}

// followLifeline returns the signals that come down the lifeline, and exits at its end.
func followLifeline() <-chan os.Signal {
	catchSignals() // and drop them: a signal to the whole service also comes down the lifeline
	signals := make(chan os.Signal, 16)
	unix.CloseOnExec(lifelineFD)
	go func() {
		lifeline, number := os.NewFile(lifelineFD, "lifeline"), make([]byte, 1)
		for {
			if _, err := lifeline.Read(number); err != nil {
				os.Exit(1)
			}
			signals <- syscall.Signal(number[0])
		}
	}()
	return signals
}

// mountOwnProc lets the command find its own process ids in /proc. Only the thread that starts
// the command moves to new mounts: the others must go on seeing the state as the host does.
func mountOwnProc() error {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
