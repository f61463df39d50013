package supervise

import (
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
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
// leaves the keyboard to the shell until it is brought to the foreground.
func relayInput(master *os.File) (restore func()) {
	keyboard := os.Stdin
	if !isTerminal(keyboard) {
		keyboard = os.Stdout // the command may still prompt on /dev/tty
	}
	fd := int(keyboard.Fd())
	var mutex sync.Mutex
	var saved *term.State
	take := func() (settled bool) {
		mutex.Lock()
		defer mutex.Unlock()
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil && int(group) != unix.Getpgrp() {
			return false
		}
		if saved = makeRaw(fd); saved != nil {
			go func() { _, _ = io.Copy(master, keyboard) }()
		}
		return true
	}
	if !take() {
		go func() {
			for !take() {
				time.Sleep(watch.Interval)
			}
		}()
	}
	return func() {
		mutex.Lock() // for good: the program is about to exit
		if saved != nil {
			_ = term.Restore(fd, saved)
		}
	}
}

func makeRaw(fd int) *term.State {
	saved, _ := term.MakeRaw(fd)
	if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && !isTerminal(os.Stdout) {
		modes.Oflag |= unix.OPOST // whatever stdout is piped to writes to this terminal too
		_ = unix.IoctlSetTermios(fd, unix.TCSETS, modes)
	}
	return saved
}

// rememberTerminal returns what a killed program had no time to do: it restores the modes, and
// gives the codes that leave the alternate screen, show the cursor and end mouse reports.
func rememberTerminal(streams [3]*os.File) (tidy func() (codes string)) {
	fd := int(streams[2].Fd())
	saved, err := term.GetState(fd)
	return func() string {
		if err != nil {
			return ""
		}
		_ = term.Restore(fd, saved)
		return "\x1b[?1047l\x1b[?25h\x1b[?1000;1002;1003;1006;2004l\x1b[0m\n"
	}
}
