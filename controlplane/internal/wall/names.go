package wall

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// NameFiles are the files in /etc that say how names are resolved.
var NameFiles = []string{"hosts", "resolv.conf", "nsswitch.conf"}

// RebindNameFiles is for when the host has replaced one of them: the kernel then removes our mount
// from it. It takes a pidfd of the agent, and needs a locked thread of root's that nothing else will use.
func RebindNameFiles(agent int) error {
	home, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(home) }()
	if err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(agent, unix.CLONE_NEWNS)); err != nil {
		return err
	}
	if err = unix.Chroot(newRoot); err == nil {
		err = bindNameFiles()
	}
	return cmp.Or(err, unix.Setns(home, unix.CLONE_NEWNS)) // or the guarded folders would stay mounted after the agent
}

// bindNameFiles sends every lookup to our resolver. Without one of these files, that is the default.
func bindNameFiles() error {
	machine, err := os.Hostname()
	contents := map[string]string{
		"hosts":         "127.0.0.1 localhost " + machine + "\n::1 localhost\n",
		"resolv.conf":   "nameserver 127.0.0.53\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
	defer unix.Umask(unix.Umask(0o022))
	for _, name := range NameFiles {
		own := controlplane.RunFolder + "/" + name
		written, _ := os.Lstat(own)
		if seen, _ := os.Lstat("/etc/" + name); os.SameFile(seen, written) {
			continue
		}
		if err = cmp.Or(err, os.WriteFile(own, []byte(contents[name]), 0o644)); err != nil {
			return err
		}
		if err := bind(own, "/etc/"+name, readOnly); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
