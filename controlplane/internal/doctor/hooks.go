package doctor

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// anyone stands in for the agent while no user is known to be one.
var anyone = agentUser{Account: account.Account{Name: "an ordinary user", UID: 65534, GID: 65534}}

// client checks the hook of a client that is in use here.
func (e *Exam) client(c client, socket string, needsServer bool) {
	if e.agents == nil && e.Root != controlplane.DefaultRoot {
		return // the host's clients are no concern of a trial or a second install
	}
	users := slices.DeleteFunc(slices.Clone(e.agents), func(agent agentUser) bool { return !e.uses(agent, c) })
	if len(users) == 0 {
		if e.look(c.managed) == nil {
			return
		} else if users = e.agents; users == nil {
			users = []agentUser{anyone}
		}
	}
	var ours []hook
	e.check(c.managed+" has our hook for every tool", func() {
		if content, ok := e.managedFile(c.managed, c.example, users); ok {
			ours = e.ourHooks(c, content)
		}
		if c.name == "hermes" {
			e.safeModePin(users)
		}
		for _, agent := range users {
			e.ownSwitch(c, agent)
			e.rootsFiles(c, agent)
		}
	})
	for _, h := range ours {
		if _, named := h.call(); needsServer {
			e.answers(cmp.Or(named, socket, gateclient.DefaultSocket))
		}
	}
}

func (e *Exam) uses(agent agentUser, c client) bool {
	for _, p := range agent.profiles {
		words := strings.Fields(strings.Join(p.Profile.Command, " "))
		for n, word := range words {
			isValue := n > 0 && len(words[n-1]) > 2 && strings.HasPrefix(words[n-1], "--") // as in --model gemini
			if filepath.Base(word) == c.name && !isValue {
				return true
			}
		}
	}
	return e.look(filepath.Join("/", agent.Home, "."+c.name)) != nil
}

// restore is the command that puts the shipped file in place, and keeps what was there.
func (e *Exam) restore(path, example string) string {
	return "sudo install -D -m 644 --backup=numbered " + text.ShellWord(e.Root.Path(examples+example)) + " " + path + "  # then merge your own settings back, and restart the agent"
}

func readAs(agent agentUser, path string) (content []byte, err error) {
	err = agent.WithFileAccess(func() error {
		content, err = readSmall(path)
		return err
	})
	return bytes.TrimPrefix(content, []byte("\ufeff")), err
}

// managedFile reads a file that each of these users must be able to read, and none to change.
func (e *Exam) managedFile(path, example string, users []agentUser) (content []byte, ok bool) {
	folder := filepath.Dir(path)
	modes := "sudo chown 0:0 " + folder + " " + path + " && sudo chmod 755 " + folder + " && sudo chmod 644 " + path
	for _, agent := range users {
		var err error
		if content, err = readAs(agent, path); errors.Is(err, fs.ErrPermission) {
			e.find(agent.Name+" cannot read "+path, modes)
			return nil, false
		} else if errors.Is(err, fs.ErrNotExist) {
			e.find(path+" is missing", e.restore(path, example))
			return nil, false
		} else if err != nil {
			e.find("cannot check "+path+": "+err.Error(), e.restore(path, example))
			return nil, false
		}
		if agent.somewhereHas(path, profile.Hidden) {
			e.find(agent.Name+" cannot read "+path+", which its profile hides", "take that folder out of hidden, and restart the agent")
		}
	}
	if err := profile.RequireRootsAlone(path); err != nil {
		e.find("not only root can change "+path+": "+err.Error(), modes)
	}
	return content, true
}

func (e *Exam) ourHooks(c client, content []byte) []hook {
	all, off, err := c.hooks(content)
	ours := slices.DeleteFunc(all, func(h hook) bool { program, _ := h.call(); return !e.isOurProgram(program) })
	for n, h := range ours {
		program, _ := h.call()
		if err := profile.RequireRootsAlone(program); err != nil {
			ours[n].flaw = "not only root can replace its program: " + err.Error()
		}
	}
	switch fix := e.restore(c.managed, c.example); {
	case err != nil:
		e.find(c.managed+" is broken: "+text.Cut(err.Error(), 300), fix)
	case len(ours) == 0:
		e.find(c.managed+" does not run this install's control-gate hook before every tool", fix)
	case off != "":
		e.find(c.managed+" lets hooks be off: "+off, fix)
	case !slices.ContainsFunc(ours, func(h hook) bool { return h.flaw == "" }):
		e.find("our hook in "+c.managed+" does not hold: "+ours[0].flaw, fix)
	}
	return ours
}

// safeModePin looks for what keeps the agent's own .env from switching all hooks off. The last line counts.
func (e *Exam) safeModePin(users []agentUser) {
	const path = "/etc/hermes/.env"
	content, ok := e.managedFile(path, "hermes.env", users)
	pins := regexp.MustCompile(`(?m)^[ \t]*(?:export +)?HERMES_SAFE_MODE *= *["']?([^\s"']*)`).FindAllSubmatch(content, -1)
	if ok && (pins == nil || !slices.Contains([]string{"0", "false", "no", "off"}, strings.ToLower(string(pins[len(pins)-1][1])))) {
		e.find(path+" does not pin HERMES_SAFE_MODE=0, so hooks can be off", `printf '\nHERMES_SAFE_MODE=0\n' | sudo tee -a `+path)
	}
}

// ownSwitch reads as the agent, and quotes nothing, since the agent chooses what that path leads to.
func (e *Exam) ownSwitch(c client, agent agentUser) {
	if c.ownFile == "" {
		return
	}
	path := filepath.Join("/", agent.Home, c.ownFile)
	content, err := readAs(agent, path)
	if e.unchecked(err); !regexp.MustCompile(c.ownSwitch).Match(content) {
		return
	}
	fix := "sudo runuser -u " + text.ShellWord(agent.Name) + " -- mv " + text.ShellWord(path) + " " + text.ShellWord(path+".off") + "  # then see why the agent wrote that, and restart it"
	if profile.RequireRootsAlone(path) == nil {
		fix = "take that setting out, and restart the agent"
	}
	e.find(path+" switches our hook off", fix)
}

func (e *Exam) rootsFiles(c client, agent agentUser) {
	for _, name := range c.rootsFiles {
		path := filepath.Join("/", agent.Home, name)
		inReach := agent.profiles == nil || agent.somewhereHas(path, profile.Scratch, profile.Guarded, profile.AddOnly)
		if inReach && e.uses(agent, c) && profile.RequireRootsAlone(path) != nil {
			e.find(agent.Name+" could switch our hook off by writing "+path, "give that file to root; see "+e.Root.Path(layout.Share+"/docs/agents.md")+`, "Files that only root may change"`)
			return
		}
	}
}
