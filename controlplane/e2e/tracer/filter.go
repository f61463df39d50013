// Package tracer stops a real program before each of its file operations, so that a test can fail
// the operation, kill the program, or act while it is frozen. It uses seccomp's user
// notification (Linux 5.19), which sees all threads in one order and needs nothing of the program.
package tracer

import (
	"log"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const launcherName = "tracer: launcher"

// operation says how to find the file that a system call acts on.
type operation struct {
	name    string
	dirFD   int  // index of the descriptor argument
	named   bool // a path follows it
	changes bool
}

var operations = map[int32]operation{
	unix.SYS_OPENAT:          {"open", 0, true, false},
	unix.SYS_NEWFSTATAT:      {"stat", 0, true, false},
	unix.SYS_READLINKAT:      {"readlink", 0, true, false},
	unix.SYS_FSTAT:           {"fstat", 0, false, false},
	unix.SYS_READ:            {"read", 0, false, false},
	unix.SYS_PREAD64:         {"read", 0, false, false},
	unix.SYS_GETDENTS64:      {"list", 0, false, false},
	unix.SYS_FLOCK:           {"lock", 0, false, false},
	unix.SYS_WRITE:           {"write", 0, false, true},
	unix.SYS_COPY_FILE_RANGE: {"write", 2, false, true},
	unix.SYS_FSYNC:           {"sync", 0, false, true},
	unix.SYS_FCHMOD:          {"chmod", 0, false, true},
	unix.SYS_FCHOWN:          {"chown", 0, false, true},
	unix.SYS_IOCTL:           {"chattr", 0, false, true},
	unix.SYS_FCHMODAT:        {"chmod", 0, true, true},
	unix.SYS_FCHOWNAT:        {"chown", 0, true, true},
	unix.SYS_MKDIRAT:         {"mkdir", 0, true, true},
	unix.SYS_UNLINKAT:        {"unlink", 0, true, true},
	unix.SYS_RENAMEAT:        {"rename", 2, true, true},
	unix.SYS_RENAMEAT2:       {"rename", 2, true, true},
	unix.SYS_LINKAT:          {"link", 2, true, true},
	unix.SYS_SYMLINKAT:       {"symlink", 1, true, true},
}

// Launcher must be the first thing in TestMain. In the copy of the test that Run starts, it puts
// the filter on, hands its descriptor back and becomes the program. Elsewhere it does nothing.
func Launcher() {
	if os.Args[0] != launcherName {
		return
	}
	runtime.LockOSThread()
	env := os.Environ()
	listener, err := installFilter()
	if err == nil {
		unix.CloseOnExec(3)
		err = unix.Sendmsg(3, []byte{0}, unix.UnixRights(listener), nil, 0)
	}
	if err == nil {
		err = unix.Exec(os.Args[1], os.Args[1:], env)
	}
	log.Fatal("tracer: ", err)
}

func installFilter() (listener int, err error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for number := range operations {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return -1, err
	}
	// Without the second flag, a signal would make one operation show twice.
	fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}
