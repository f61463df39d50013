package supervise

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
)

// tree is a command and all that descends from it.
type tree struct {
	pid    int
	status syscall.WaitStatus // valid once exited is closed
	exited chan struct{}      // the command itself has ended
	gone   chan struct{}      // and so has every descendant
}

func start(agent account.Account, streams [3]*os.File, argv []string) (*tree, error) {
	var path string
	err := agent.WithFileAccess(func() (err error) {
		path, err = exec.LookPath(argv[0])
		return err
	})
	if err != nil {
		return nil, err
	}
	attributes := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Setsid: true}}
	for fd, stream := range streams {
		attributes.Files = append(attributes.Files, stream.Fd())
		if isTerminal(stream) {
			attributes.Sys.Setctty, attributes.Sys.Ctty = true, fd
		}
	}
	if agent.UID != os.Geteuid() {
		becomeAgent(attributes, agent)
	}
	// Privileges belong to a thread, and the child gets those of this one.
	runtime.LockOSThread()
	if err := dropPrivileges(); err != nil {
		return nil, err
	}
	t := &tree{exited: make(chan struct{}), gone: make(chan struct{})}
	if t.pid, err = syscall.ForkExec(path, argv, attributes); errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("cannot run %s: its interpreter is missing, or its #! line ends in CRLF", path)
	} else if err != nil {
		return nil, fmt.Errorf("cannot run %s as %s: %w", path, agent.Name, err)
	}
	go t.reap()
	return t, nil
}

func becomeAgent(attributes *syscall.ProcAttr, agent account.Account) {
	credential := &syscall.Credential{Uid: uint32(agent.UID), Gid: uint32(agent.GID)}
	for _, group := range agent.Groups {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	attributes.Sys.Credential = credential
	attributes.Env = append(slices.DeleteFunc(attributes.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "HOME" || name == "USER" || name == "LOGNAME" || strings.HasPrefix(name, "SUDO_")
	}), "HOME="+agent.Home, "USER="+agent.Name, "LOGNAME="+agent.Name)
}

// reap collects orphans too, as the first process must.
func (t *tree) reap() {
	defer close(t.gone)
	for running := true; ; {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, unix.WALL, nil); {
		case errors.Is(err, unix.ECHILD):
			return
		case running && pid == t.pid && !status.Stopped():
			t.status, running = status, false
			close(t.exited)
		}
	}
}

// pass sends a signal to the command, and the keyboard's signals to its group, as a terminal would.
func (t *tree) pass(signal syscall.Signal) {
	if signal == unix.SIGINT || signal == unix.SIGQUIT {
		_ = unix.Kill(-t.pid, signal)
	} else {
		_ = unix.Kill(t.pid, signal)
	}
}

// endAll returns when no process but this one is left.
func (t *tree) endAll(grace time.Duration) {
	if grace > 0 {
		signalAll(unix.SIGTERM)
		signalAll(unix.SIGCONT) // a stopped process would not see the SIGTERM
		waitFor(t.gone, grace)
	}
	signalAll(unix.SIGKILL)
	<-t.gone
}

// signalAll reaches every other process of the namespace at once, so forking cannot outrun it.
func signalAll(signal syscall.Signal) {
	if os.Getpid() != 1 {
		panic("outside its own namespace this would reach the whole host")
	}
	if err := unix.Kill(-1, signal); err != nil && !errors.Is(err, unix.ESRCH) {
		os.Exit(ExitClosed) // a security module forbids it, but the kernel ends the namespace with this process
	}
}
