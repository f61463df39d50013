package doctor

import (
	"slices"
	"strconv"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/toolmap"
)

const (
	examples = layout.Share + "/examples/"
	withSudo = "repeat this with sudo"
)

// agentUser is the user of some profiles, or of none if only the operator has named it.
type agentUser struct {
	account.Account
	profiles []profile.Vetted
}

// somewhereHas reports whether one of its profiles gives a path one of these kinds of access.
func (a agentUser) somewhereHas(path string, kinds ...profile.Access) bool {
	return slices.ContainsFunc(a.profiles, func(p profile.Vetted) bool { return slices.Contains(kinds, p.Entries.At(path).Access) })
}

func (e *Exam) addAgent(user account.Account, profiles ...profile.Vetted) {
	if n := slices.IndexFunc(e.agents, func(a agentUser) bool { return a.UID == user.UID }); n >= 0 {
		e.agents[n].profiles = append(e.agents[n].profiles, profiles...)
	} else {
		e.agents = append(e.agents, agentUser{user, profiles})
	}
}

// Bound checks that the gates really bind the users that Profiles has found, and one more, if it is named.
func (e *Exam) Bound(name, socket string) {
	const another = "run the agent as a user of its own: sudo useradd --system --create-home agent"
	if name != "" {
		if user, err := account.Lookup(name); err != nil {
			e.find(err.Error(), another)
		} else if user.UID == 0 {
			e.find(name+" is root, and can open its own gates", another)
		} else {
			e.addAgent(user)
		}
	}
	running, err := runs.List(e.Root)
	profiles, _ := profile.Names(e.Root) // Profiles has reported an error
	allConfined := len(profiles) > 0
	e.check("no agent runs unconfined", func() {
		e.findIf(err, "mend that folder")
		for _, run := range running {
			if !run.Confined {
				allConfined = false
				e.find(run.Name+" runs unconfined as "+run.User+", so the gates can end it but not limit its files or network",
					advice.Ctl(e.Root, "stop")+"  # then start it with run --profile; see "+e.Root.Path(layout.Share+"/docs/agents.md"))
			}
		}
	})
	for _, agent := range e.agents {
		allConfined = allConfined && agent.profiles != nil
		e.powers(agent.Account)
		if agent.profiles != nil {
			e.check(agent.Name+" has no login shell", func() { e.loginShell(agent.Account) })
		}
		e.check(agent.Name+" has no process outside run", func() { e.strayProcesses(agent, running) })
		e.check(agent.Name+" has no cron job, at job or lingering service", func() { e.schedules(agent.Account) })
	}
	for _, c := range clients {
		e.client(c, socket, !allConfined) // a confined agent has a server of its own
	}
}

// loginShell counts an empty field too, which means /bin/sh.
func (e *Exam) loginShell(agent account.Account) {
	hasAccount := agent.Name != strconv.Itoa(agent.UID)
	if hasAccount && !strings.HasSuffix(agent.Shell, "/nologin") && !strings.HasSuffix(agent.Shell, "/false") {
		e.find(agent.Name+" has a login shell, which would run what the agent wrote, outside the wall", "sudo usermod --shell /usr/sbin/nologin "+text.ShellWord(agent.Name))
	}
}

// newTools tells of what an upgrade brought, since it never touches the operator's map.
func (e *Exam) newTools(own *toolmap.Map) {
	path := e.Root.Path(examples + "tools.toml")
	content, err := readSmall(path)
	var shipped *toolmap.Map
	if err == nil {
		shipped, err = toolmap.Parse(content)
	}
	if err != nil {
		e.find("cannot compare the tool map with "+path+": "+err.Error(), reinstall)
	} else if lacking := own.Lacks(shipped); len(lacking) > 0 {
		e.note(layout.ToolMap + " lacks, and so denies, these tools of " + path + ": " + strings.Join(lacking, ", "))
	}
}
