// Package bare is the kernel's floor: the system calls of a fresh, checked decision, and nothing else.
package bare

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// Calls prepares those calls for one gate. They panic if a file cannot be read.
func Calls(root string, g controlplane.Gate) func() {
	name := func(path string) *byte { return unsafe.StringData(path + "\x00") }
	state, parent, marker, boot := name(root+"/state"), name(".."), name(controlplane.MarkerFolder), name(controlplane.BootIDPath)
	files := []*byte{boot}
	for file := range (controlplane.SetOf(controlplane.EmergencyStop, g) | g.Needs()).Gates {
		files = append(files, name(file.File()))
	}
	var buffer [256]byte
	call := func(number, fd uintptr, pointer unsafe.Pointer, third uintptr) uintptr {
		result, _, _ := syscall.RawSyscall6(number, fd, uintptr(pointer), third, 0, 0, 0)
		return result
	}
	return func() {
		folder := call(unix.SYS_OPENAT, 0, unsafe.Pointer(state), unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW)
		call(unix.SYS_FSTAT, folder, unsafe.Pointer(&buffer), 0)
		_, _, _ = syscall.RawSyscall6(unix.SYS_NEWFSTATAT, folder, uintptr(unsafe.Pointer(parent)), uintptr(unsafe.Pointer(&buffer)), 0, 0, 0)
		_, _, _ = syscall.RawSyscall6(unix.SYS_NEWFSTATAT, 0, uintptr(unsafe.Pointer(marker)), uintptr(unsafe.Pointer(&buffer)), 0, 0, 0)
		for _, file := range files {
			fd := call(unix.SYS_OPENAT, folder, unsafe.Pointer(file), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK)
			if file != boot {
				call(unix.SYS_FSTAT, fd, unsafe.Pointer(&buffer), 0)
			}
			if int(call(unix.SYS_READ, fd, unsafe.Pointer(&buffer), uintptr(len(buffer)))) <= 0 {
				panic("a bare read failed")
			}
			call(unix.SYS_CLOSE, fd, nil, 0)
		}
		call(unix.SYS_CLOSE, folder, nil, 0)
	}
}
