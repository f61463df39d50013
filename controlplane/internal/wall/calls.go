package wall

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in seccomp's data.
const callNumber, callArchitecture, firstArgument = 0, 4, 16

// restrictCalls refuses the kinds of socket that no network namespace holds, such as vsock, which
// leads to a virtual machine's host. Calls by io_uring or of another architecture would pass unseen, so they fail.
// Keyrings have no namespace either, and request_key has the kernel start a program outside.
func restrictCalls() error {
	const x32 = 0x40000000
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skip := func(test uint16, value uint32, ifTrue, ifFalse uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: ifTrue, Jf: ifFalse}
	}
	verdict := func(value uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: value} }
	fail := func(errno unix.Errno) unix.SockFilter { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	allow := verdict(unix.SECCOMP_RET_ALLOW)
	program := []unix.SockFilter{
		load(callArchitecture), skip(unix.BPF_JEQ, native, 1, 0), fail(unix.ENOSYS),
		load(callNumber), skip(unix.BPF_JGE, x32, 0, 1), fail(unix.ENOSYS),
		skip(unix.BPF_JEQ, unix.SYS_IO_URING_SETUP, 0, 1), fail(unix.ENOSYS),
		skip(unix.BPF_JEQ, unix.SYS_ADD_KEY, 2, 0), skip(unix.BPF_JEQ, unix.SYS_REQUEST_KEY, 1, 0), skip(unix.BPF_JEQ, unix.SYS_KEYCTL, 0, 1), fail(unix.ENOSYS),
		skip(unix.BPF_JEQ, unix.SYS_SOCKET, 2, 0), skip(unix.BPF_JEQ, unix.SYS_SOCKETPAIR, 1, 0), allow, load(firstArgument),
	}
	for _, family := range []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK} {
		program = append(program, skip(unix.BPF_JEQ, family, 0, 1), allow)
	}
	program = append(program, fail(unix.EAFNOSUPPORT))
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return fmt.Errorf("cannot apply seccomp: %w", errno)
	}
	return nil
}
