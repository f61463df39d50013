package main

import (
	"os"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

const echoCommand = "echo"

// bareCalls makes the system calls that a fresh, checked decision needs, and nothing else.
func bareCalls(root string, g controlplane.Gate) func() {
	name := func(path string) *byte { return must(unix.BytePtrFromString(path)) }
	state, parent, marker, boot := name(root+"/state"), name(".."), name(controlplane.MarkerFolder), name(controlplane.BootIDPath)
	files := []*byte{boot}
	for file := range (controlplane.SetOf(controlplane.EmergencyStop, g) | g.Needs()).Gates {
		files = append(files, name(file.File()))
	}
	var buffer [4096]byte
	call := func(number, fd uintptr, pointer unsafe.Pointer, third uintptr) uintptr {
		result, _, _ := unix.RawSyscall(number, fd, uintptr(pointer), third)
		return result
	}
	return func() {
		folder := call(unix.SYS_OPENAT, 0, unsafe.Pointer(state), unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW)
		call(unix.SYS_FSTAT, folder, unsafe.Pointer(&buffer), 0)
		_, _, _ = unix.RawSyscall6(unix.SYS_NEWFSTATAT, folder, uintptr(unsafe.Pointer(parent)), uintptr(unsafe.Pointer(&buffer)), 0, 0, 0)
		_, _, _ = unix.RawSyscall6(unix.SYS_NEWFSTATAT, 0, uintptr(unsafe.Pointer(marker)), uintptr(unsafe.Pointer(&buffer)), 0, 0, 0)
		for _, file := range files {
			fd := call(unix.SYS_OPENAT, folder, unsafe.Pointer(file), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK)
			if file != boot {
				call(unix.SYS_FSTAT, fd, unsafe.Pointer(&buffer), 0)
			}
			expect(int(call(unix.SYS_READ, fd, unsafe.Pointer(&buffer), 4096)) > 0, "a bare read")
			call(unix.SYS_CLOSE, fd, nil, 0)
		}
		call(unix.SYS_CLOSE, folder, nil, 0)
	}
}

// bareServer is the least that any server could do: block on a socket, make those calls, reply.
func (b *bench) bareServer() (ask func()) {
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	echo := exec.Command(must(os.Executable()), echoCommand, b.root)
	echo.Stdin = os.NewFile(uintptr(pair[1]), "socket")
	check(echo.Start())
	b.started = append(b.started, echo)
	message := make([]byte, 15)
	return func() {
		must(unix.Write(pair[0], message))
		must(unix.Read(pair[0], message))
	}
}

func echoForEver(root string) {
	for decide, message := bareCalls(root, controlplane.Save), make([]byte, 15); ; {
		must(unix.Read(0, message))
		decide()
		must(unix.Write(0, message))
	}
}
