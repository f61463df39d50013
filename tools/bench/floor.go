package main

import (
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/bare"
)

const (
	echoCommand   = "echo"
	filterCommand = "filter"
	relayCommand  = "relay"
	relayAddress  = "127.0.0.1:3128"
)

// bareServer is the least that any server could do. While requests come it never sleeps: it
// polls, makes the bare system calls and replies. Its client sleeps, as every caller does.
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
	request := []unix.PollFd{{Events: unix.POLLIN}}
	for decide, message := bare.KeptCalls(root, controlplane.Save), make([]byte, 15); ; {
		for began := time.Now(); time.Since(began) < time.Millisecond; {
			if ready, _ := unix.Poll(request, 0); ready > 0 {
				break
			}
		}
		must(unix.Read(0, message))
		decide()
		must(unix.Write(0, message))
	}
}

// relayForEver is the least that a process between a client and a server can do: it splices both
// ways. It checks nothing, and its client looks up no name.
func relayForEver() {
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	for listener := must(net.Listen("tcp", relayAddress)); ; {
		client, server := must(listener.Accept()), must(net.Dial("tcp", serverAddress))
		go pass(client, server)
		go pass(server, client)
	}
}

// execFiltered runs a command under a seccomp filter that allows everything, which is the least that one costs.
func execFiltered(argv []string) {
	runtime.LockOSThread()
	filter := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&filter)))
	expect(errno == 0, "seccomp")
	check(unix.Exec(must(exec.LookPath(argv[0])), argv, os.Environ()))
}
