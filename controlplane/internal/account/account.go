// Package account answers what the agent's user could do on this host.
package account

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Account is a user with all of its groups.
type Account struct {
	Name, Home, Shell string
	UID, GID          int
	Groups            []int
}

// WithFileAccess runs work with the account's access to files. The kernel judges, so ACLs count.
func (a Account) WithFileAccess(work func() error) error {
	return OnOwnThread(func() error {
		if err := a.BorrowFileIdentity(); err != nil {
			return err
		}
		return work()
	})
}

// BorrowFileIdentity gives the calling thread the account's access to files. See OnOwnThread.
func (a Account) BorrowFileIdentity() error {
	if a.UID == os.Geteuid() {
		return nil
	}
	if err := errors.Join(unix.Setgroups(a.Groups), unix.Setfsgid(a.GID), unix.Setfsuid(a.UID)); err != nil {
		return fmt.Errorf("only root can act as %s; use sudo", a.Name)
	}
	return nil
}

// Credential makes a child this user, with these groups alone.
func (a Account) Credential() *syscall.Credential {
	credential := &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID)}
	for _, group := range a.Groups {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}

// LeaveKeyring gives the calling thread an empty session keyring, since a child may read the keys
// of the one that it inherits, whatever its uid. Where keyrings are absent or forbidden, they are for the child too.
func LeaveKeyring() error {
	if _, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0); err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("cannot keep the session keyring from the command: %w", err)
	}
	return nil
}

// Writable picks the paths that the account may write.
func (a Account) Writable(paths ...string) (writable []string, err error) {
	err = a.WithFileAccess(func() error {
		for _, path := range paths {
			if unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS) == nil {
				writable = append(writable, path)
			}
		}
		return nil
	})
	return writable, err
}

// Among picks the named groups that the account is in.
func (a Account) Among(groups ...string) (among []string, err error) {
	if len(a.Groups) == 0 {
		return nil, nil
	}
	found, err := findGroups(groups...)
	for _, group := range found {
		if slices.Contains(a.Groups, group.id) {
			among = append(among, group.name)
		}
	}
	return among, err
}

// DockerSocket is a socket of Docker or its like that the account can reach, or "". Whoever
// reaches one is root on the host.
func (a Account) DockerSocket() (string, error) {
	sockets := []string{"/run/docker.sock", "/var/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock"}
	if path, ok := strings.CutPrefix(os.Getenv("DOCKER_HOST"), "unix://"); ok {
		sockets = append(sockets, path)
	}
	if among, err := a.Among(dockerGroup); err != nil {
		return "", err
	} else if len(among) > 0 {
		return sockets[0], nil // as soon as Docker runs
	}
	reachable, err := a.Writable(sockets...)
	if len(reachable) == 0 {
		return "", err
	}
	return reachable[0], nil
}
