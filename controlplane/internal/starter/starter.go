// Package starter starts MCP servers as their users, for a process that has no right to. It runs
// as root, so all that it reads is the number of a server in the profile.
//
// A request is that number and one end of a new socket pair, the lifeline. The answer comes down
// the lifeline: the server's stdin and stdout, or the reason why there are none. When the asker
// shuts its end, the server is killed. When this end closes, none of its processes is left.
package starter

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
)

const (
	// maxServers bounds even an asker that has been taken over.
	maxServers = 64
	// serverGrace is how long servers may go on once the starter is terminated, to finish what they have begun.
	serverGrace = 5 * time.Second
)

// Serve returns when it is terminated or conn ends, once its servers are gone.
func Serve(terminated context.Context, conn helper.Line, servers []profile.MCP) error {
	var launches []launch
	for _, m := range servers {
		user, err := account.Lookup(m.User)
		env, unreadable := m.Environment()
		if err = errors.Join(err, unreadable); err != nil {
			return err
		}
		launches = append(launches, launch{m.Command, env, user})
	}
	context.AfterFunc(terminated, func() { _ = conn.SetReadDeadline(time.Now()) })
	alive, killAll := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for slots := make(chan struct{}, maxServers); ; {
		request, files, err := conn.Receive()
		if err != nil {
			break
		}
		if len(request) != 2 || len(files) != 1 || int(binary.BigEndian.Uint16(request)) >= len(launches) || len(slots) == cap(slots) {
			closeAll(files...)
			continue
		}
		slots <- struct{}{}
		running.Go(func() {
			launches[binary.BigEndian.Uint16(request)].serve(alive, files[0], func() { <-slots })
		})
	}
	if terminated.Err() == nil {
		killAll()
	}
	time.AfterFunc(serverGrace, killAll)
	running.Wait()
	return nil
}

type launch struct {
	command, env []string
	user         account.Account
}

func (l launch) serve(alive context.Context, file *os.File, gone func()) {
	lifeline, err := helper.Connect(file)
	if err != nil {
		gone()
		return
	}
	defer func() { gone(); _ = lifeline.Close() }()
	alive, kill := context.WithCancel(alive)
	defer kill()
	go func() {
		_, _ = lifeline.Read(make([]byte, 1))
		kill()
	}()
	// Pdeathsig, the keyring and no_new_privs belong to a thread.
	if err := account.OnOwnThread(func() error { return l.run(alive, lifeline) }); err != nil {
		_, _ = fmt.Fprintf(lifeline, "cannot run %s as %s: %v", l.command[0], l.user.Name, err)
	}
}

// run makes the server the first process of a PID namespace, whose end is the end of all its
// descendants. Its stderr goes nowhere: it may hold the key, and the agent may be able to read a log.
func (l launch) run(alive context.Context, lifeline helper.Line) error {
	stdin, toServer, err := os.Pipe()
	fromServer, stdout, second := os.Pipe()
	defer closeAll(stdin, toServer, fromServer, stdout)
	if err := errors.Join(err, second, account.LeaveKeyring(), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	server := exec.CommandContext(alive, l.command[0], l.command[1:]...)
	server.Dir, server.Stdin, server.Stdout = "/", stdin, stdout
	server.Env = append([]string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + l.user.Home, "USER=" + l.user.Name, "LOGNAME=" + l.user.Name}, l.env...)
	server.SysProcAttr = &syscall.SysProcAttr{Credential: l.user.Credential(), Setsid: true, Pdeathsig: unix.SIGKILL, Cloneflags: unix.CLONE_NEWPID}
	if err := server.Start(); err != nil {
		return err
	}
	if lifeline.Send([]byte{0}, toServer, fromServer) != nil {
		_ = server.Process.Kill()
	}
	closeAll(stdin, toServer, fromServer, stdout)
	_ = server.Wait()
	return nil
}
