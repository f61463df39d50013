// Package sandbox starts a command as its agent: user, environment, folder, namespaces, cgroup
// and terminal. It knows nothing of gates.
package sandbox

import (
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
)

// Path is the PATH of an environment that was reset.
const Path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Description says how a command is to run. The zero value changes nothing.
type Description struct {
	User    string            // a name or a number; a change of user resets the environment
	KeepEnv []string          // variables that pass a reset
	Env     map[string]string // is set over all else
	Dir     string            // the working folder
}

// Sandbox is a Description that has been looked up.
type Sandbox struct {
	Account account.Account
	Env     []byte // each variable ends in a zero byte; bytes, since it need not be text
	Dir     string
}

// Resolve looks up the user, and works out the environment from this process's own.
func (d Description) Resolve() (Sandbox, error) {
	if d.User == "" {
		self := account.Account{Name: strconv.Itoa(os.Geteuid()), UID: os.Geteuid()}
		if found, err := user.LookupId(self.Name); err == nil {
			self.Name = found.Username
		}
		return d.For(self, false), nil
	}
	agent, err := account.LookupAgent(d.User)
	return d.For(agent, agent.UID != os.Geteuid()), err
}

// For is Resolve for an account that is known.
func (d Description) For(agent account.Account, reset bool) Sandbox {
	env := map[string]string{}
	if reset {
		env = map[string]string{"HOME": agent.Home, "USER": agent.Name, "LOGNAME": agent.Name, "PATH": Path}
		if !slices.Contains([]string{".", "nologin", "false"}, filepath.Base(agent.Shell)) { // programs run $SHELL
			env["SHELL"] = agent.Shell
		}
	}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); !reset || isHarmless(name) || slices.Contains(d.KeepEnv, name) {
			env[name] = value
		}
	}
	maps.Copy(env, d.Env)
	s := Sandbox{Account: agent, Dir: d.Dir}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		s.Env = append(s.Env, name+"="+env[name]+"\x00"...)
	}
	return s
}

// isHarmless names what describes the terminal, the language and the time zone. sshd lets any
// LC_ name through, so those are spelled out.
func isHarmless(name string) bool {
	return slices.Contains(strings.Fields("TERM COLORTERM NO_COLOR TZ LANG LANGUAGE LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME"), name)
}

func (s Sandbox) environ() []string {
	return strings.FieldsFunc(string(s.Env), func(r rune) bool { return r == 0 })
}
