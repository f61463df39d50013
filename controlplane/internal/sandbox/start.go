package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
)

// Command is what the first process of a PID namespace starts in a Sandbox.
type Command struct {
	Args    []string
	Streams [3]*os.File
	Cgroup  Cgroup
	// Mounts, if set, is called on the forking thread once that has mounts of its own. Only that
	// thread moves: the others must go on seeing the state as the host does.
	Mounts func(unshared error) error
	// Forking is called last before the fork.
	Forking func()
	// Background starts the command behind the terminal, so that it stops when it wants keys.
	Background bool
}

// ExecError is a command that could not be started, in a sandbox that is in order.
type ExecError struct{ error }

// Code follows the shell.
func (e ExecError) Code() int {
	if errors.Is(e.error, os.ErrPermission) || errors.Is(e.error, unix.ENOEXEC) {
		return 126
	}
	return 127
}

// Start starts a command as the leader of a process group.
func (s Sandbox) Start(c Command) (pid int, err error) {
	if err := CloseInherited(); err != nil {
		return 0, err
	}
	cgroup, err := c.Cgroup.open()
	if err != nil {
		return 0, err
	}
	defer cgroup.close()
	offer, withdraw := oomOffer()
	defer withdraw()
	scatterPIDs()
	attributes := &syscall.ProcAttr{Dir: s.Dir, Env: s.environ(), Sys: c.session()}
	for _, stream := range c.Streams {
		attributes.Files = append(attributes.Files, stream.Fd())
	}
	if s.Account.UID != os.Geteuid() {
		attributes.Sys.Credential = s.Account.Credential()
	}
	// Privileges and namespaces belong to a thread, and the child gets those of this one.
	err = account.OnOwnThread(func() error {
		if attributes.Sys.Credential != nil {
			if err := account.LeaveKeyring(); err != nil {
				return err
			}
		}
		if c.Mounts != nil {
			if err := c.Mounts(unshareMounts()); err != nil {
				return err
			}
		}
		cgroup.join(attributes.Sys)
		offer()
		if err := dropPrivileges(); err != nil {
			return err
		}
		c.Forking()
		pid, err = s.fork(c.Args, attributes)
		return err
	})
	return pid, err
}

// session shares the supervisor's terminal where it has one, as a shell's job does. The kernel
// would not let Ctrl-Z stop the leader of a session.
func (c Command) session() *syscall.SysProcAttr {
	fd, found := TerminalAmong(c.Streams)
	if !found {
		return &syscall.SysProcAttr{Setsid: true}
	}
	stream := int(c.Streams[fd].Fd())
	if _, err := unix.IoctlGetUint32(stream, unix.TIOCGSID); err != nil {
		return &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: fd}
	}
	return &syscall.SysProcAttr{Setpgid: true, Foreground: !c.Background, Ctty: stream}
}

func (s Sandbox) fork(args []string, attributes *syscall.ProcAttr) (int, error) {
	// The borrowed identity would keep the child out of its cgroup, so it is given back.
	path, err := "", s.Account.BorrowFileIdentity()
	if err == nil {
		path, err = s.lookPath(args[0])
	}
	if err = cmp.Or(err, unix.Setfsuid(os.Geteuid())); err != nil {
		return 0, err
	}
	pid, err := syscall.ForkExec(path, args, attributes)
	if errors.Is(err, unix.ENOENT) {
		return 0, ExecError{fmt.Errorf("cannot run %s: its interpreter is missing, or its #! line ends in CRLF", path)}
	} else if err != nil {
		return 0, ExecError{fmt.Errorf("cannot run %s as %s: %w", path, s.Account.Name, err)}
	}
	return pid, nil
}

// lookPath goes by the sandbox's PATH and folder, and passes over what PATH has that is relative.
func (s Sandbox) lookPath(name string) (string, error) {
	if s.Dir != "" {
		if _, err := os.Stat(s.Dir + "/."); err != nil {
			return "", fmt.Errorf("%s cannot enter the working folder %s: %w", s.Account.Name, s.Dir, errors.Unwrap(err))
		}
	}
	if strings.Contains(name, "/") {
		full := name
		if s.Dir != "" && !filepath.IsAbs(name) {
			full = s.Dir + "/" + name
		}
		if _, err := exec.LookPath(full); err != nil {
			return "", ExecError{err}
		}
		return name, nil
	}
	_, search, _ := strings.Cut("\x00"+string(s.Env), "\x00PATH=")
	search, _, _ = strings.Cut(search, "\x00")
	for _, folder := range filepath.SplitList(search) {
		if path, err := exec.LookPath(folder + "/" + name); err == nil && filepath.IsAbs(folder) {
			return path, nil
		}
	}
	return "", ExecError{fmt.Errorf("%s finds no %q in its PATH, %s; give the full path, or pass yours on with --keep-env PATH", s.Account.Name, name, search)}
}

func unshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("cannot make a mount namespace: %w", err)
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
}

// MountProc lets the command find its own process ids in /proc.
func MountProc() error {
	return unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}
