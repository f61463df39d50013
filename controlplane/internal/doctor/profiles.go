package doctor

import (
	"cmp"
	"io/fs"
	"os"
	"slices"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/proc"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/runs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
)

// Profiles checks every profile as run would.
func (e *Exam) Profiles() {
	names, err := profile.Names(e.Root)
	e.findIf(err, reinstall)
	all := profile.ReadAll(e.Root)
	for _, name := range names {
		e.check("run accepts "+profile.File(name), func() {
			vetted, err := all.Vet(name, "")
			if err == nil {
				err = all.Guards.RefuseLinks(vetted.Entries, vetted.Agent.UID)
			}
			if e.findIf(err, "mend that; until then run refuses "+e.Root.Path(profile.File(name))) {
				return
			}
			e.addAgent(vetted.Agent, vetted)
			e.permissions(vetted)
			e.lateSockets(name, vetted.Agent)
		})
	}
}

// permissions notes folders that no grant would let the agent write.
func (e *Exam) permissions(v profile.Vetted) {
	for _, entry := range v.Entries {
		if writable, _ := v.Agent.Writable(entry.Path); entry.Access != profile.Hidden && writable == nil {
			e.note(v.Agent.Name + " has no permission to write " + entry.Path + "; to give it: sudo chown " + text.ShellWord(v.Agent.Name) + " " + text.ShellWord(entry.Path))
		}
	}
}

// lateSockets finds those that a running agent's wall could not cover, since they came after its start.
func (e *Exam) lateSockets(name string, agent account.Account) {
	sockets, err := wall.UnrefusedSockets()
	running, listErr := runs.List(e.Root)
	reachable, accessErr := agent.Writable(sockets...)
	if err := cmp.Or(err, listErr, accessErr); err != nil {
		e.find("cannot tell which sockets "+name+" reaches: "+err.Error(), withSudo)
	}
	for _, run := range running {
		if run.Name != name || !run.Confined || reachable == nil {
			continue
		}
		view := viewOf(run, agent)
		for _, socket := range reachable {
			outer, _ := os.Stat(socket)
			if inner, err := os.Stat(view + socket); view != "" && err == nil && inner.Mode().Type() == fs.ModeSocket && os.SameFile(inner, outer) {
				e.find(name+" can reach the socket "+socket+", which came after its start; this kernel's Landlock cannot refuse it",
					"restart the agent, and list that folder under hidden in "+profile.File(name))
			}
		}
	}
}

// viewOf is the root folder of one of a run's agent processes, or "".
func viewOf(run runs.Run, agent account.Account) string {
	namespace := proc.Process{PID: run.PID}.Namespace()
	all, _ := proc.All()
	for _, p := range all {
		if p.Namespace() == namespace && slices.Contains(p.Identity().UIDs, agent.UID) {
			return p.Path("root")
		}
	}
	return ""
}
