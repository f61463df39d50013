package doctor

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/manifest"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const reinstall = "run deploy_control_plane.sh from the release again"

// Install checks the installed files, their owners and modes, and the log's +a.
func (e *Exam) Install() {
	listed, err := manifest.Load(string(e.Root))
	e.check("programs and docs match "+layout.Checksums, func() {
		if !e.findIf(err, reinstall) {
			e.checksums(listed)
		}
	})
	e.Permissions(listed)
}

// Permissions is Install without the checksums.
func (e *Exam) Permissions(listed manifest.Manifest) {
	e.check("owners and modes are as the contract says", func() {
		for _, folder := range layout.FoldersFor(listed.Names()) {
			e.entry(folder, unix.S_IFDIR, layout.FolderMode(folder))
		}
		for _, file := range files(listed) {
			e.entry(file, unix.S_IFREG, layout.FileMode(file))
		}
	})
	switch log := e.Root.Path(layout.Log); {
	case audit.IsAppendOnly(log):
		e.pass("the audit log is append-only")
	case e.PlainAudit || e.Root.IsTrial():
		e.note("the audit log is a plain file, which its owner can cut")
	default:
		e.find(log+" is not append-only", "sudo chattr +a "+text.ShellWord(log)+"  # or pass --allow-plain-audit where that is impossible")
	}
}

func files(listed manifest.Manifest) []string {
	names := append(listed.Names(), layout.Checksums, layout.Log, layout.Head, layout.Projection, layout.Declarations, layout.ToolMap)
	for g := range controlplane.All.Gates {
		names = append(names, layout.StateFile(g))
	}
	return names
}

func (e *Exam) checksums(listed manifest.Manifest) {
	for _, name := range listed.Names() {
		_, err := listed.Read(string(e.Root), name)
		e.findIf(err, reinstall)
	}
	for _, part := range []string{layout.Bin, layout.Share} {
		names, err := listed.Unlisted(string(e.Root), part)
		e.findIf(err, reinstall)
		for _, name := range names {
			e.find(e.Root.Path(name)+" is not part of the release", "move it out of the install")
		}
	}
}

func (e *Exam) entry(name string, fileType uint32, mode fs.FileMode) {
	full, stat := e.Root.Path(name), unix.Stat_t{}
	err := unix.Lstat(full, &stat)
	if name == "." {
		err = unix.Stat(full, &stat) // the root alone may be a symlink
	}
	owner, group := 0, 0
	if e.Root.IsTrial() {
		owner, group = os.Geteuid(), os.Getegid()
	}
	switch ownerFits, modeFits := layout.Fits(&stat, owner, mode); {
	case err != nil && (name == layout.Head || name == layout.Projection):
		// Their own checks know the fix.
	case err != nil:
		e.find(full+": "+err.Error(), reinstall)
	case stat.Mode&unix.S_IFMT != fileType:
		e.find(full+" is a symlink or the wrong kind of file", advice.Ctl(e.Root, "stop")+"  # if it is still so, move it away and "+reinstall)
	case !ownerFits:
		e.find(fmt.Sprintf("%s belongs to %d:%d", full, stat.Uid, stat.Gid), e.mend(name, fmt.Sprintf("chown %d:%d", owner, group)))
	case !modeFits:
		e.find(fmt.Sprintf("%s has mode %04o, not %04o", full, stat.Mode&0o7777, uint32(mode)), e.mend(name, fmt.Sprintf("chmod =%o", uint32(mode))))
	}
}

// mend lifts +a for the moment, since it blocks chmod and chown too.
func (e *Exam) mend(name, command string) string {
	full := e.Root.Path(name)
	if name == "." {
		full += "/"
	}
	if name != layout.Log || !audit.IsAppendOnly(full) {
		return e.repair(full, command)
	}
	return e.repair(full, "chattr -a", command, "chattr +a")
}
