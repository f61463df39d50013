package supervise

import (
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
)

// terminal stands between the operator's terminal and the command. With the real one, the agent
// could type into root's shell (TIOCSTI) or read what root types later.
type terminal struct {
	streams [3]*os.File // for the command
	close   func()
}

func ownStreams() [3]*os.File { return [3]*os.File{os.Stdin, os.Stdout, os.Stderr} }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func openTerminal(agent account.Account) (terminal, error) {
	t := terminal{streams: ownStreams(), close: func() {}}
	var outer *os.File // the last one, so an output stream if any is a terminal
	for _, stream := range t.streams {
		if isTerminal(stream) {
			outer = stream
		}
	}
	if outer == nil {
		return t, nil
	}
	master, inner, err := openPseudoTerminal()
	if err != nil {
		return t, err
	}
	_ = inner.Chown(agent.UID, -1) // so that /dev/stdout can be opened
	if modes, err := unix.IoctlGetTermios(int(outer.Fd()), unix.TCGETS); err == nil {
		_ = unix.IoctlSetTermios(int(inner.Fd()), unix.TCSETS, modes)
	}
	followSize(outer, master)
	for fd, stream := range t.streams {
		if isTerminal(stream) {
			t.streams[fd] = inner
		}
	}
	restore, drained := relayInput(master), make(chan struct{})
	go func() {
		_, _ = io.Copy(outer, master)
		close(drained)
	}()
	t.close = func() {
		_ = inner.Close()
		waitFor(drained, time.Second)
		restore()
	}
	return t, nil
}

func openPseudoTerminal() (master, inner *os.File, err error) {
	if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		return nil, nil, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, master.Fd(), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return nil, nil, errno
	}
	return master, os.NewFile(fd, "terminal"), nil
}

func followSize(outer, master *os.File) {
	copySize := func() {
		if size, err := unix.IoctlGetWinsize(int(outer.Fd()), unix.TIOCGWINSZ); err == nil {
			_ = unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, size)
		}
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	copySize()
	go func() {
		for range resized {
			copySize()
		}
	}()
}

// relayInput passes keys on raw, so that Ctrl-C reaches the command once. A background job
// leaves the keyboard to the shell.
func relayInput(master *os.File) (restore func()) {
	keyboard := int(os.Stdin.Fd())
	if group, err := unix.IoctlGetUint32(keyboard, unix.TIOCGPGRP); err == nil && int(group) != unix.Getpgrp() {
		return func() {}
	}
	saved, err := term.MakeRaw(keyboard)
	if err != nil {
		return func() {}
	}
	if modes, err := unix.IoctlGetTermios(keyboard, unix.TCGETS); err == nil && !isTerminal(os.Stdout) {
		modes.Oflag |= unix.OPOST // whatever stdout is piped to writes to this terminal too
		_ = unix.IoctlSetTermios(keyboard, unix.TCSETS, modes)
	}
	go func() { _, _ = io.Copy(master, os.Stdin) }()
	return func() { _ = term.Restore(keyboard, saved) }
}
