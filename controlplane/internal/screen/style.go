// Package screen words the state, and each change to it, for the operator.
package screen

import (
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/term"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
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

// clockTime is the local time of day if that can mean only one moment, else the date.
func clockTime(when, now time.Time) string {
	if when.Sub(now).Abs() < 24*time.Hour {
		return when.Round(time.Second).Local().Format("15:04") // the end of --until 16:00 may be a moment early
	}
	return when.Local().Format("Jan 2")
}

func largestUnits(length time.Duration, count int) string {
	return strings.Join(regexp.MustCompile(`\d+\D`).FindAllString(clock.Span(length.Milliseconds()), count), "")
}

func shorten(s string, width int) string {
	runes := []rune(text.Line(s))
	if len(runes) <= width {
		return string(runes)
	}
	return string(runes[:width-1]) + "…"
}

// clip keeps both ends, where a path has its name and a denial its cause.
func clip(s string, width int) string {
	runes := []rune(text.Line(s))
	if len(runes) <= width {
		return string(runes)
	}
	return string(runes[:width/3]) + "..." + string(runes[len(runes)-(width-width/3-len("...")):])
}
