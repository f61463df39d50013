// Package account answers what the agent's user could do on this host.
package account

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Account is a user with all of its groups.
type Account struct {
	Name, Home string
	UID, GID   int
	Groups     []int
}

// Lookup finds a user by name or number. A number need not be in /etc/passwd, as in containers.
func Lookup(name string) (Account, error) {
	found, err := user.Lookup(name)
	if number, notNumber := strconv.ParseUint(name, 10, 31); err != nil && notNumber == nil {
		if found, err = user.LookupId(name); err != nil {
			return Account{Name: name, Home: "/", UID: int(number), GID: int(number)}, nil
		}
	}
	if err != nil {
		return Account{}, fmt.Errorf("there is no user %q in /etc/passwd", name)
	}
	groups, err := found.GroupIds()
	var ids []int
	for _, id := range append([]string{found.Uid, found.Gid}, groups...) {
		number, notNumber := strconv.Atoi(id)
		ids, err = append(ids, number), cmp.Or(err, notNumber)
	}
	return Account{Name: found.Username, Home: found.HomeDir, UID: ids[0], GID: ids[1], Groups: ids[2:]}, err
}

// WithFileAccess runs work with the account's access to files. The kernel judges, so ACLs count.
func (a Account) WithFileAccess(work func() error) error {
	outcome := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with its borrowed identity
		err := a.borrowFileIdentity()
		if err == nil {
			err = work()
		}
		outcome <- err
	}()
	return <-outcome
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

// InGroup reports whether the account is in the group of this name.
func (a Account) InGroup(name string) bool {
	group, err := user.LookupGroup(name)
	return err == nil && slices.ContainsFunc(a.Groups, func(id int) bool { return strconv.Itoa(id) == group.Gid })
}

func (a Account) borrowFileIdentity() error {
	if a.UID == os.Geteuid() {
		return nil
	}
	if err := errors.Join(unix.Setgroups(a.Groups), unix.Setfsgid(a.GID), unix.Setfsuid(a.UID)); err != nil {
		return fmt.Errorf("only root can act as %s; use sudo", a.Name)
	}
	return nil
}

// DockerSocket is a socket of Docker or its like that the account can reach, or "". Whoever
// reaches one is root on the host.
func (a Account) DockerSocket() (string, error) {
	sockets := []string{"/run/docker.sock", "/var/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock"}
	if path, ok := strings.CutPrefix(os.Getenv("DOCKER_HOST"), "unix://"); ok {
		sockets = append(sockets, path)
	}
	if a.InGroup("docker") {
		return sockets[0], nil // as soon as Docker runs
	}
	reachable, err := a.Writable(sockets...)
	if len(reachable) == 0 {
		return "", err
	}
	return reachable[0], nil
}
