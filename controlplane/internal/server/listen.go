package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/filelock"
)

// Listen takes the socket from systemd if there is one. Otherwise it makes one at path that any
// local user may connect to, in place of a stale one but never of a live one.
func Listen(path string) (net.Listener, error) {
	// As sd_listen_fds(3) has it. The library for this links crypto/tls, which slows every hook by a sixth.
	if os.Getenv("LISTEN_PID") == strconv.Itoa(os.Getpid()) {
		listener, err := net.FileListener(os.NewFile(3, "systemd's socket"))
		if unixListener, ok := listener.(*net.UnixListener); ok && os.Getenv("LISTEN_FDS") == "1" {
			return unixListener, nil
		}
		return nil, errors.Join(errors.New("systemd must pass exactly one Unix stream socket"), err)
	}
	if err := gateclient.CheckSocketPath(path); err != nil {
		return nil, fmt.Errorf("%w; choose a shorter --socket", err)
	}
	defer unix.Umask(unix.Umask(0))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Two servers that start at once would each find the socket stale. Only its owner can open this file.
	turn, err := filelock.Open(path+".lock", os.O_RDONLY|os.O_CREATE|unix.O_NOFOLLOW, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another server is starting on %s", path)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = turn.Close() }()
	if err := removeStale(path); err != nil {
		return nil, err
	}
	unix.Umask(0o111)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	made, _ := os.Lstat(path)
	return ownSocket{listener, made}, nil
}

// ownSocket removes its file on Close, unless that has become another server's.
type ownSocket struct {
	*net.UnixListener
	made fs.FileInfo
}

func (s ownSocket) Close() error {
	now, _ := os.Lstat(s.Addr().String())
	s.SetUnlinkOnClose(os.SameFile(s.made, now))
	return s.UnixListener.Close()
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket; choose another --socket", path)
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, unix.ECONNREFUSED) {
		return os.Remove(path)
	} else if err == nil {
		_ = conn.Close()
	}
	return fmt.Errorf("a server is already listening on %s; stop that one first", path)
}
