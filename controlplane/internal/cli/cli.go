// Package cli holds what the programs' command lines have in common.
package cli

import (
	"os"
	"syscall"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	_ "forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/bigstack" // for a quick start
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Exit codes.
const (
	OK         = 0
	Failed     = 1 // denied, refused or failed
	WrongUsage = 2
	Unrecorded = 3 // closed, but not fully recorded
)

// Program is a program's name, which begins each of its messages.
type Program string

// Warn writes a message to stderr.
func (p Program) Warn(message string) {
	_, _ = os.Stderr.WriteString(string(p) + ": " + text.Lines(message) + "\n")
}

// Exit is the exit code for the outcome of a command. It reports an error.
func (p Program) Exit(err error) int {
	if err != nil {
		p.Warn(err.Error())
		return Failed
	}
	return OK
}

// Misuse reports wrong usage and returns its exit code.
func (p Program) Misuse(err error) int {
	p.Warn(err.Error() + "\nSee: " + string(p) + " --help")
	return WrongUsage
}

// Print writes a command's whole result to stdout, and returns the exit code.
func (p Program) Print(output string) int {
	_, err := os.Stdout.WriteString(output)
	return p.Exit(err)
}

// Version is the answer to --version.
func (p Program) Version() string { return string(p) + " " + controlplane.Version + "\n" }

// JoinRootsGroup makes all that root writes belong to root:root, also under sudo -g. If it
// cannot, doctor finds the files.
func JoinRootsGroup() {
	if os.Geteuid() == 0 && os.Getegid() != 0 {
		_ = syscall.Setregid(0, 0)
	}
}
