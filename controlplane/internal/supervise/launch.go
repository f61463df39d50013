package supervise

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

const (
	// launchedName is argv[0] of the supervisor that launch starts.
	launchedName = "control-gate: supervisor"
	lifelineFD   = 3
)

func isLaunched() bool { return os.Args[0] == launchedName && os.Getpid() == 1 }

func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed stderr must not end the supervisor
	return signals
}

// launch runs this program again as the first process of a new PID namespace, and waits for it.
// A pipe carries signals there, and its end says that this process has died.
func launch(streams [3]*os.File, signals <-chan os.Signal) (int, error) {
	far, lifeline, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	attributes := &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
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

// settleIn prepares the new namespaces, and returns the signals that come down the lifeline.
func (job Job) settleIn() <-chan os.Signal {
	catchSignals() // and drop them: a signal to the whole service also comes down the lifeline
	if err := mountOwnProc(); err != nil {
		job.Warn("the command keeps the outer /proc: " + err.Error())
	}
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

// mountOwnProc lets the command find its own process ids in /proc. A container may have mounted
// its boot id over the kernel's, and that one has to stay.
func mountOwnProc() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	before := (controlplane.Reader{}).State().BootID
	bootID, err := unix.OpenTree(unix.AT_FDCWD, controlplane.BootIDPath, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(bootID) }()
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	if (controlplane.Reader{}).State().BootID == before {
		return nil
	}
	return unix.MoveMount(bootID, "", unix.AT_FDCWD, controlplane.BootIDPath, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
