// Package screen words the state, and each change to it, for the operator.
package screen

import (
	"os"

	"golang.org/x/term"
)

// Style colours text, or does not.
type Style struct{ Colour bool }

// StyleFor uses colour on a terminal only, and respects NO_COLOR.
func StyleFor(output *os.File) Style {
	return Style{term.IsTerminal(int(output.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (s Style) paint(code, text string) string {
	if !s.Colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Alarm marks what must not be missed.
func (s Style) Alarm(text string) string { return s.paint("1;31", text) }

func (s Style) good(text string) string   { return s.paint("32", text) }
func (s Style) strong(text string) string { return s.paint("1", text) }
