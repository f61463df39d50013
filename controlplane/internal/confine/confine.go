// Package confine turns a profile into a confined run: it starts the helpers, and has the
// supervisor build the wall and watch them.
package confine

import (
	"cmp"
	"errors"
	"os"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/supervise"
)

// The files that run hands to the supervisor.
const (
	planFile = iota
	programFile
	networkLine
	networkNamespace
	runMount
	fileEvents
	serverRequests // only with [[mcp]]
)

// Apply puts a job under a profile. A user or a command that the job has already replaces the profile's.
func Apply(job *supervise.Job, name string) error {
	if handed := supervise.Handed(); handed != nil {
		plan, err := helper.ReadPlan(handed[planFile])
		job.Command, job.Wall, job.Started = plan.Command, (&inside{Plan: plan}).build, keepNameFiles
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("only root can confine an agent; repeat the command with sudo")
	}
	if err := job.Root.RequireReadable(); err != nil {
		return err
	}
	all := profile.ReadAll(job.Root)
	vetted, err := all.Vet(name, job.Sandbox.User)
	if err = cmp.Or(err, all.Guards.RefuseStreams()); err != nil {
		return err
	}
	p := vetted.Profile
	if len(job.Command) == 0 {
		if job.Command = p.Command; len(job.Command) == 0 {
			return p.Locate(errors.New("it has no command; add one, or name one after --"))
		}
	}
	vetted.Env["PATH"] = cmp.Or(vetted.Env["PATH"], sandbox.Path) + ":" + job.Root.Path(layout.Bin)
	job.Name, job.Sandbox.User, job.Sandbox.Env, job.Sandbox.Dir = name, p.User, vetted.Env, vetted.Workdir
	job.Confinement = &outside{
		plan:       helper.Plan{Root: job.Root, Name: name, Source: p.Source, Agent: vetted.Agent, Entries: vetted.Entries, Command: job.Command},
		hasServers: len(p.MCPs) > 0, hasAPIs: len(p.APIs) > 0, guards: all.Guards, warn: job.Warn,
	}
	return nil
}
