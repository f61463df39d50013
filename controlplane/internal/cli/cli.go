// Package cli holds what the four programs' command lines have in common.
package cli

import (
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"strconv"
	"syscall"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	_ "forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/bigstack" // for a quick start
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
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

// Flags is a flag set with --root, --help and --version.
type Flags struct {
	*flag.FlagSet
	Root    layout.Root
	program Program
	version bool
}

// NewFlags starts the flags of a program.
func (p Program) NewFlags() *Flags {
	f := &Flags{FlagSet: flag.NewFlagSet(string(p), flag.ContinueOnError), Root: controlplane.DefaultRoot, program: p}
	f.SetOutput(io.Discard)
	f.Var(&f.Root, "root", "")
	f.BoolVar(&f.version, "version", false, "")
	return f
}

var errVersion = errors.New("version requested")

// Words parses flags wherever they stand, and returns the other words. Everything after "--"
// is a word. A subcommand in wrappers runs another program, whose own flags are words as well.
func (f *Flags) Words(args []string, wrappers ...string) ([]string, error) {
	var words []string
	for len(args) > 0 {
		if err := f.Parse(args); err != nil {
			return words, err
		}
		taken := len(args) - f.NArg()
		if f.NArg() == 0 || taken > 0 && args[taken-1] == "--" || len(words) == 1 && slices.Contains(wrappers, words[0]) {
			words = append(words, f.Args()...)
			break
		}
		words, args = append(words, f.Arg(0)), f.Args()[1:]
	}
	if f.version {
		return words, errVersion
	}
	return words, nil
}

// Answer deals with an error from Words, which may be a request for the help or the version.
func (f *Flags) Answer(err error, help string) int {
	switch {
	case errors.Is(err, flag.ErrHelp):
		return f.program.Print(help)
	case errors.Is(err, errVersion):
		return f.program.Print(f.program.Version())
	default:
		return f.program.Misuse(err)
	}
}

// NoMore refuses words that are left over.
func NoMore(words []string) error {
	if len(words) > 0 {
		return errors.New("unexpected argument " + strconv.Quote(words[0]))
	}
	return nil
}

// Only refuses every given flag that a subcommand does not take, so that none is ignored.
func (f *Flags) Only(subcommand string, names ...string) (err error) {
	f.Visit(func(given *flag.Flag) {
		if given.Name != "root" && !slices.Contains(names, given.Name) {
			err = errors.New(subcommand + " does not take --" + given.Name)
		}
	})
	return err
}

// NonEmpty keeps an unset shell variable from quietly choosing the default.
func NonEmpty(target *string) func(string) error {
	return func(value string) error {
		if *target = value; value == "" {
			return errors.New("it is empty")
		}
		return nil
	}
}

// JoinRootsGroup makes all that root writes belong to root:root, also under sudo -g. If it
// cannot, doctor finds the files.
func JoinRootsGroup() {
	if os.Geteuid() == 0 && os.Getegid() != 0 {
		_ = syscall.Setregid(0, 0)
	}
}
