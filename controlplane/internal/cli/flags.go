package cli

import (
	"errors"
	"flag"
	"io"
	"slices"
	"strconv"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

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

// ErrVersion ends the parsing of a command line that asks for the version.
var ErrVersion = errors.New("version requested")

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
		return words, ErrVersion
	}
	return words, nil
}

// Answer deals with an error from Words, which may be a request for the help or the version.
func (f *Flags) Answer(err error, help string) int {
	switch {
	case errors.Is(err, flag.ErrHelp):
		return f.program.Print(help)
	case errors.Is(err, ErrVersion):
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
