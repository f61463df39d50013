package tracer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// Step is a file operation that is about to happen.
type Step struct {
	Number   int // from 0
	Op, Path string
	Changes  bool // it may change something on disk
}

func (s Step) String() string { return fmt.Sprintf("step %d, %s %s", s.Number, s.Op, s.Path) }

// Action is what becomes of a step: one of these, or an errno with which it fails.
type Action syscall.Errno

// The actions that are no errno.
const (
	Proceed Action = 0
	Kill    Action = 1 << 16
	// Release lets this step and all later ones happen unseen.
	Release Action = 1 << 17
)

// These two are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id         uint64
	tid, flags uint32
	call       int32
	_          uint32
	_          uint64
	args       [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// Run runs a program, and calls decide before each operation on a path that is in scope. The
// program's thread is frozen until decide returns.
func Run(t testing.TB, argv []string, inScope func(path string) bool, decide func(Step) Action) rig.Result {
	process, listener := start(t, argv)
	defer func() { _ = unix.Close(listener) }()
	for number, action := 0, Proceed; ; {
		call, alive := receive(listener)
		if !alive {
			return process.Wait()
		}
		if action != Release {
			action = Proceed
			if step, known := describe(call); known && inScope(step.Path) {
				step.Number, number = number, number+1
				action = decide(step)
			}
		}
		reply := response{id: call.id}
		switch action {
		case Kill:
			process.Signal(unix.SIGKILL)
			return process.Wait()
		case Proceed, Release:
			reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		default:
			reply.errno = -int32(action)
		}
		_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)) // the program may have exited
	}
}

func start(t testing.TB, argv []string) (process *rig.Process, listener int) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer func() { _ = unix.Close(pair[0]) }()
	far := os.NewFile(uintptr(pair[1]), "tracer")
	process = rig.StartCommand(t, &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{launcherName}, argv...), ExtraFiles: []*os.File{far}})
	require.NoError(t, far.Close())
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	require.NoError(t, err)
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	if len(messages) == 0 {
		process.Wait().OK()
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	require.NoError(t, err)
	// Waking the other side on the same CPU is several times as fast. Linux before 6.6 cannot.
	_ = unix.IoctlSetInt(fds[0], unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return process, fds[0]
}

func receive(listener int) (call notification, alive bool) {
	for {
		events := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(events, -1); err != nil {
			continue // interrupted
		}
		if events[0].Revents&unix.POLLIN == 0 {
			return call, false
		}
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) == 0 {
			return call, true
		}
	}
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) syscall.Errno {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
		if errno != unix.EINTR || request == unix.SECCOMP_IOCTL_NOTIF_RECV {
			return errno
		}
	}
}

func describe(call notification) (step Step, known bool) {
	op := operations[call.call]
	step = Step{Op: op.name, Changes: op.changes || op.name == "open" && call.args[2]&(unix.O_CREAT|unix.O_TRUNC) != 0}
	if op.named {
		name := make([]byte, 512)
		local := []unix.Iovec{{Base: &name[0], Len: uint64(len(name))}}
		n, _ := unix.ProcessVMReadv(int(call.tid), local, []unix.RemoteIovec{{Base: uintptr(call.args[op.dirFD+1]), Len: len(name)}}, 0)
		if step.Path = unix.ByteSliceToString(name[:max(n, 0)]); filepath.IsAbs(step.Path) {
			return step, true
		}
	}
	folder, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", call.tid, int32(call.args[op.dirFD])))
	step.Path = filepath.Join(folder, step.Path)
	return step, err == nil
}
