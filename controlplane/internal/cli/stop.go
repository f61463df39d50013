package cli

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// No flag parser stands before a stop: whatever is not understood becomes its reason.

// CutCommand reports whether the command is this closing, and returns the other arguments. Others
// are the program's other commands.
func CutCommand(closing string, args, others []string) ([]string, bool) {
	for i := 0; i < len(args); i++ {
		switch {
		case args[i] == "--root" || args[i] == "--why":
			i++
		case strings.EqualFold(strings.TrimRight(args[i], ",.:;!\r"), closing):
			return slices.Delete(slices.Clone(args), i, i+1), true
		case strings.HasPrefix(args[i], "-"):
		case i == 0 || !strings.HasPrefix(args[i-1], "-") || slices.Contains(others, args[i]):
			return nil, false // and not the value of some stray flag
		}
	}
	return nil, false
}

// CutFlags hands the values of flags such as "--root" to their setters, and returns the other arguments.
func CutFlags(args []string, flags map[string]func(string) error) (rest []string, err error) {
	for i := 0; i < len(args); i++ {
		name, value, hasValue := strings.Cut(args[i], "=")
		if flags[args[i]] != nil && i+1 < len(args) {
			i++
			value, hasValue = args[i], true
		}
		if flags[name] == nil || !hasValue {
			rest = append(rest, args[i])
		} else if err := flags[name](value); err != nil {
			return nil, errors.New(name + " " + strconv.Quote(value) + ": " + err.Error())
		}
	}
	return rest, nil
}

// StopReason joins what CutFlags leaves, without any --why.
func StopReason(args []string, flags map[string]func(string) error) (string, error) {
	words, err := CutFlags(args, flags)
	words = slices.DeleteFunc(words, func(word string) bool { return word == "--why" })
	for i, word := range words {
		words[i] = strings.TrimPrefix(word, "--why=")
	}
	return strings.Join(words, " "), err
}
