package doctor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/report"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/toolmap"
)

// Operation checks what goes wrong in use: the state, the log, the configuration and the server.
func (e *Exam) Operation(socket string) {
	e.check("no one else can replace a folder above the install", e.ancestors)
	e.check("every state file can be read", e.stateFiles)
	e.check("state/ holds only the six files", e.strayState)
	e.check("the audit chain verifies", e.chain)
	e.check("every change is in the audit log", e.history)
	e.check("the projection is current", e.projection)
	e.check("the declarations and the tool map can be read", e.configuration)
	e.server(socket)
	e.fleet()
}

func (e *Exam) stateFiles() {
	state := e.Root.Reader().State()
	for _, trouble := range report.Troubles(state) {
		if trouble == journal.FolderProblem(state) {
			e.find(trouble, "mend that folder as shown above")
		} else {
			e.find(trouble, advice.Ctl(e.Root, "stop")+"  # it writes each closed file anew")
		}
	}
}

// history lets an expiry pass, since any later writer records it with its true time.
func (e *Exam) history() {
	j := journal.Open(e.Root, "")
	j.CatchUp()
	e.findIf(j.Err, "make that file readable, or move it out of the install")
	for _, record := range j.Pending() {
		if record.Who == audit.WhoOutside {
			e.find("state/"+record.What+" was changed by hand, and that is not recorded", advice.Ctl(e.Root, "refresh"))
		} else if !journal.IsEnding(record) {
			e.find(record.Who+"'s closing of "+record.What+" is only in a note so far", advice.Ctl(e.Root, "refresh"))
		}
	}
}

func (e *Exam) projection() {
	if !status.ProjectionIsCurrent(e.Root) {
		e.find("the projection is stale or missing", advice.Ctl(e.Root, "refresh"))
	}
}

// strayState finds a mistyped name, which leaves its writer thinking that a gate is closed.
func (e *Exam) strayState() {
	entries, _ := os.ReadDir(e.Root.Path(layout.State))
	for _, entry := range entries {
		if name := layout.State + "/" + entry.Name(); !slices.Contains(files(nil), name) && !layout.IsBookkeeping(name) {
			e.find("state/"+entry.Name()+" is no state file, and has no effect", "remove it, and see whether the state is as you meant: "+advice.Ctl(e.Root, "status"))
		}
	}
}

// foldersAbove lists the ancestors of the root as it is written, and of where it really is.
func (e *Exam) foldersAbove() (folders []string) {
	resolved, _ := filepath.EvalSymlinks(string(e.Root))
	for _, path := range []string{string(e.Root), resolved} {
		for filepath.IsAbs(path) && path != "/" {
			if path = filepath.Dir(path); !slices.Contains(folders, path) {
				folders = append(folders, path)
			}
		}
	}
	return folders
}

func (e *Exam) ancestors() {
	for _, folder := range e.foldersAbove() {
		var stat unix.Stat_t
		switch err := unix.Stat(folder, &stat); {
		case err != nil:
			e.find(folder+": "+err.Error(), "check that folder")
		case stat.Uid != 0 && int(stat.Uid) != os.Geteuid():
			e.find(fmt.Sprintf("%s belongs to uid %d, who can swap the whole install", folder, stat.Uid), e.repair(folder, "chown 0:0")+"  # if that is a home folder, install elsewhere instead")
		case stat.Mode&0o022 != 0 && stat.Mode&unix.S_ISVTX == 0:
			e.find("group or others can write "+folder+", and so swap the whole install", e.repair(folder, "chmod go-w"))
		}
	}
}

func (e *Exam) chain() {
	verified, err := audit.Verify(e.Root)
	e.findIf(err, "make the log a regular file that root can read")
	for _, damage := range verified.Damage {
		e.find(damage, advice.Ctl(e.Root, "audit accept --why REASON")+"  # once you know what happened")
	}
	if verified.Unsealed > 0 || verified.Torn {
		e.note("the log ends in lines that are not sealed yet; the next change seals them")
	}
}

func (e *Exam) configuration() {
	_, err := report.Declarations(e.Root)
	e.findIf(err, "edit that file; a wrong owner or mode has its fix above")
	if tools, err := (&toolmap.File{Root: e.Root}).Load(); err != nil {
		e.find(err.Error()+", so the hook denies every tool", "edit that file; a wrong owner or mode has its fix above")
	} else {
		e.newTools(tools)
	}
}

func (e *Exam) server(socket string) {
	if socket == "" && e.Root != controlplane.DefaultRoot {
		e.note("no gate server was asked; name this install's with --socket")
		return
	}
	socket = cmp.Or(socket, gateclient.DefaultSocket)
	if _, err := os.Lstat(socket); err != nil {
		e.note("no gate server at " + socket + ", so outside a profile the hook and socket clients deny everything")
		return
	}
	e.answers(socket)
}

func (e *Exam) answers(socket string) {
	if slices.Contains(e.asked, socket) {
		return
	}
	e.asked = append(e.asked, socket)
	e.check("the gate server answers at "+socket, func() {
		client := gateclient.Client{Socket: socket}
		defer client.Close()
		if verdict := client.Check(controlplane.Global); verdict.Cause == gateclient.CauseNoAnswer || verdict.Cause == gateclient.CauseBusy {
			e.find(verdict.Reason, "sudo systemctl enable "+text.ShellWord(e.Root.Path(layout.Units))+"/control-gate.* && "+
				"sudo systemctl restart control-gate.socket control-gate.service  # or start control-gate serve")
		}
	})
}

func (e *Exam) fleet() {
	link := fleetnote.ReadLink(e.Root)
	if link.Up {
		e.pass("a fleet stop would reach this host")
	} else if link.Joined {
		e.find(link.Trouble(), "sudo systemctl enable --now "+text.ShellWord(e.Root.Path(layout.Units+"/control-fleet.service"))+"  # journalctl -u control-fleet says more")
	}
	if link.Up && link.Problem != "" {
		e.note("the follower's last try failed: " + link.Problem)
	}
	if link.Stop != nil {
		e.note("the fleet is stopped, by " + link.Stop.String())
	}
}
