package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// rootGroups are the usual groups whose members can become root.
var rootGroups = []string{"root", "sudo", "wheel", "admin", "docker", "lxd", "incus-admin", "disk", "libvirt"}

// powers checks that a user has no way around the gates.
func (e *Exam) powers(agent account.Account) {
	name := agent.Name
	e.check(name+" is not root and cannot use sudo", func() { e.privileges(agent) })
	e.check(name+" cannot reach Docker's socket", func() {
		if socket, err := agent.DockerSocket(); !e.findIf(err, withSudo) && socket != "" {
			e.find(name+" can reach "+socket+", which is as good as root", "take "+name+" out of that socket's group, and make its mode 0660")
		}
	})
	e.check(name+" cannot write the install", func() { e.writeAccess(agent) })
}

func (e *Exam) privileges(agent account.Account) {
	groups, err := agent.Among(rootGroups...)
	if err != nil {
		e.find("cannot tell "+agent.Name+"'s groups: "+err.Error(), "see why getent group fails")
	}
	for _, group := range groups {
		e.find(agent.Name+" is in the group "+group, "sudo gpasswd --delete "+text.ShellWord(agent.Name)+" "+group)
	}
	limited, cancel := context.WithTimeout(context.Background(), 45*time.Second) // sudo looks up the host's name, and DNS may be down
	defer cancel()
	list := exec.CommandContext(limited, "sudo", "--non-interactive", "--list", "--other-user", agent.Name)
	list.Env = []string{"LC_ALL=C"}
	switch rules, err := list.CombinedOutput(); {
	case strings.Contains(string(rules), "may run the following"):
		e.find("sudo has rules for "+agent.Name, "see them with sudo -l -U "+text.ShellWord(agent.Name)+", and remove them with visudo")
	case strings.Contains(string(rules), "is not allowed to run sudo"), errors.Is(err, exec.ErrNotFound):
	case agent.Name == strconv.Itoa(agent.UID) && strings.Contains(string(rules), "unknown user"): // sudo serves no number without an account
	default:
		e.find("cannot tell whether sudo has rules for "+agent.Name, "see why this fails: sudo -l -U "+text.ShellWord(agent.Name))
	}
}

func (e *Exam) writeAccess(agent account.Account) {
	var paths []string
	for _, folder := range append(e.foldersAbove(), controlplane.RunFolder) {
		if info, err := os.Stat(folder); err == nil && info.Mode()&fs.ModeSticky == 0 {
			paths = append(paths, folder)
		}
	}
	var owned []string // an owner can give itself any mode
	e.findIf(filepath.Walk(string(e.Root)+"/", func(path string, info fs.FileInfo, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist): // a writer's staged file or folder, gone again
			return nil
		case err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == agent.UID:
			owned = append(owned, path)
		default:
			paths = append(paths, path)
		}
		return err
	}), withSudo)
	writable, err := agent.Writable(paths...)
	e.findIf(err, withSudo)
	if len(owned) > 0 {
		e.find(agent.Name+" owns "+owned[0]+more(len(owned)), e.repair(string(e.Root)+"/", "chown -R 0:0"))
	}
	for _, path := range writable {
		e.find(agent.Name+" can write "+path, e.repair(path, "chown 0:0", "chmod go-w"))
	}
}

// more follows the first of several.
func more(count int) string { return when(count > 1, " and "+strconv.Itoa(count-1)+" more") }
