package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/manifest"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// schedules finds what would start the user's programs later, outside any run.
func (e *Exam) schedules(agent account.Account) {
	const outside = ", which runs outside the gates"
	name := text.ShellWord(agent.Name)
	// As Debian, Red Hat and SUSE have them.
	for _, spool := range []string{"/var/spool/cron/crontabs/", "/var/spool/cron/", "/var/spool/cron/tabs/"} {
		if info := e.look(spool + agent.Name); info != nil && !info.IsDir() {
			e.find(agent.Name+" has a crontab"+outside, "sudo mv --backup=numbered "+text.ShellWord(spool+agent.Name)+" /root/crontab-"+name)
		}
	}
	for _, table := range append(e.list("/etc/cron.d/"), "/etc/crontab") {
		e.cronLines(table, agent.Name)
	}
	for _, job := range slices.Concat(e.list("/var/spool/cron/atjobs/"), e.list("/var/spool/at/"), e.list("/var/spool/atjobs/")) {
		if info := e.look(job); info != nil && info.Mode().IsRegular() && int(info.Sys().(*syscall.Stat_t).Uid) == agent.UID {
			e.find(agent.Name+" has an at job"+outside, "sudo mv --backup=numbered "+text.ShellWord(job)+" /root/at-job-"+name)
		}
	}
	if e.look("/var/lib/systemd/linger/"+agent.Name) != nil {
		e.find(agent.Name+" has a lingering user service"+outside, "sudo loginctl disable-linger "+name)
	}
}

func (e *Exam) cronLines(table, user string) {
	if info := e.look(table); info == nil || info.IsDir() {
		return
	}
	content, err := readSmall(table)
	e.unchecked(err)
	for n, line := range strings.Split(string(content), "\n") {
		fields, column := strings.Fields(line), 5
		if len(fields) > 0 && fields[0][0] == '@' {
			column = 1
		}
		if len(fields) > column && fields[0][0] != '#' && fields[column] == user {
			e.find(fmt.Sprintf("%s line %d starts a job as %s, outside the gates", table, n+1, user), fmt.Sprintf("sudo sed -i --follow-symlinks '%ds/^/#/' %s", n+1, text.ShellWord(table)))
		}
	}
}

// unchecked makes a finding of every error but a file's absence.
func (e *Exam) unchecked(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		e.find("cannot check: "+err.Error(), "mend that, or "+withSudo)
	}
}

// look gives nil for what is not there.
func (e *Exam) look(path string) fs.FileInfo {
	info, err := os.Lstat(path)
	e.unchecked(err)
	return info
}

func (e *Exam) list(folder string) (paths []string) {
	entries, err := os.ReadDir(folder)
	e.unchecked(err)
	for _, entry := range entries {
		paths = append(paths, folder+entry.Name())
	}
	return paths
}

func readSmall(path string) ([]byte, error) { return manifest.ReadUpTo(path, 1<<20, 0) }
