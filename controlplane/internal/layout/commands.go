package layout

import (
	"os"
	"path/filepath"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Ctl spells a controlctl command for this install, ready to paste. It uses the short name only
// where that would find this install's program under sudo as well.
func (r Root) Ctl(arguments string) string {
	program := r.Path(Controlctl)
	if r.IsLinkedIn(UsualLinkFolder) {
		program = "controlctl"
	} else if self, err := os.Executable(); err == nil && !r.Has(Controlctl) {
		program = filepath.Join(filepath.Dir(self), filepath.Base(Controlctl)) // the release's, until one is installed
	}
	return r.Command(program, arguments)
}

// Command spells a command of one of the programs for this install, ready to paste.
func (r Root) Command(program, arguments string) string {
	words := []string{text.ShellWord(program)}
	if r != controlplane.DefaultRoot {
		words = append(words, "--root", text.ShellWord(string(r)))
	}
	return r.Sudo(strings.Join(append(words, arguments), " "))
}

// AfterStop runs commands only once a stop holds, because mending an owner or a mode can bring
// a grant to life. Exit 3 is a stop that could not be recorded.
func (r Root) AfterStop(commands ...string) string {
	line := r.Ctl("stop") + " || [ $? = 3 ]"
	for _, command := range commands {
		line += " && " + r.Sudo(command)
	}
	return line
}

// Sudo puts sudo before a command, unless the install is the caller's own trial.
func (r Root) Sudo(command string) string {
	if r.IsTrial() {
		return command
	}
	return "sudo " + command
}
