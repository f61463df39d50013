package profile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/privilege"
)

// Vetted is what a profile comes to on this host.
type Vetted struct {
	Profile *Profile
	Agent   account.Account
	Entries Entries
	Env     map[string]string
	Workdir string
}

// Vet makes every check that a profile must pass before a start, for run and for doctor. A user replaces the profile's.
func (all *All) Vet(name, user string) (v Vetted, err error) {
	found := slices.IndexFunc(all.profiles, func(p *Profile) bool { return p.Name == name })
	if found < 0 {
		_, err := load(all.root, name) // for the reason
		return v, cmp.Or(err, all.broken, errors.New(File(name)+" has just changed; try again"))
	}
	p := new(*all.profiles[found])
	v.Profile, p.User = p, cmp.Or(user, p.User)
	if v.Agent, err = p.vetUser(); err != nil {
		return v, p.Locate(at("user", err))
	}
	if v.Entries, err = all.vetFolders(p); err != nil {
		return v, p.Locate(err)
	}
	if v.Env, err = p.environment(); err != nil {
		return v, p.Locate(at("env_file", err))
	}
	v.Workdir = filepath.Clean(cmp.Or(p.Workdir, v.Agent.Home))
	if !v.Entries.showFolder(v.Workdir) {
		if p.Workdir != "" {
			return v, p.Locate(at("workdir", fmt.Errorf("the agent would find no folder %s; make it, and list it in [files] if it is hidden or below /tmp", p.Workdir)))
		}
		v.Workdir = "/"
	}
	return v, cmp.Or(p.Locate(all.vetKeys(p, v.Agent)), v.Entries.requireKernel())
}

// requireKernel refuses a kernel on which the wall would be weaker than promised.
func (entries Entries) requireKernel() error {
	const allowsMoves = 2
	if version, _ := landlock.LandlockGetABIVersion(); version < allowsMoves {
		return errors.New("a profile needs Linux 5.19 or later with Landlock; if the kernel is that new, add landlock to lsm= on its command line")
	}
	if slices.ContainsFunc(entries, func(e Entry) bool { return e.Access.IsGuarded() }) {
		fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("guarded folders need /dev/fuse (%w); run: sudo modprobe fuse", err)
		}
		return unix.Close(fd)
	}
	return nil
}

func (p *Profile) vetUser() (account.Account, error) {
	agent, err := account.LookupAgent(p.User)
	switch {
	case err != nil:
		return agent, fmt.Errorf("%w; make it with: sudo useradd --system --create-home --shell /usr/sbin/nologin NAME", err)
	case agent.UID == 0:
		return agent, errors.New("the agent must not be root, which could open its own gates")
	case agent.UID == privilege.UID:
		return agent, fmt.Errorf("uid %d is that of our helpers; give the agent another", privilege.UID)
	}
	return agent, nil
}

// environment lets env win over env_file.
func (p *Profile) environment() (map[string]string, error) {
	env := map[string]string{}
	variables, err := readEnvFile(p.EnvFile)
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	maps.Copy(env, p.Env)
	return env, err
}

func (entries Entries) showFolder(path string) bool {
	info, err := os.Stat(path)
	e := entries.WithFresh().At(path)
	return err == nil && info.IsDir() && (e.Access < Hidden || e.Access == Fresh && e.Path == path)
}
