// Package activity records what agents did and were refused. It never delays or changes a decision.
package activity

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// Kind is the way in which an agent acted.
type Kind string

// The kinds.
const (
	Gate Kind = "gate"
	Run  Kind = "run"
	Tool Kind = "tool"
	File Kind = "file"
	Host Kind = "host"
	API  Kind = "api"
	MCP  Kind = "mcp"
)

var kinds = []Kind{Gate, Run, Tool, File, Host, API, MCP}

// Event is one thing that happened, Count times. It holds names and paths, and never contents,
// arguments, query strings or keys.
type Event struct {
	When  time.Time          `json:"when"` // zero means now
	Agent string             `json:"agent"`
	Kind  Kind               `json:"kind"`
	What  string             `json:"what"`
	Allow bool               `json:"allow"`
	Cause controlplane.Cause `json:"cause"`
	Count int64              `json:"count"` // zero means once

	Needs controlplane.Set `json:"-"` // the gates that it needed
	Line  string           `json:"-"` // of a denial that no grant would lift: the line of a profile or tool map that would
}

const (
	// CauseGap marks an event that stands for others, which are or may be missing from the record.
	CauseGap controlplane.Cause = "gap"
	// CauseEdited marks a change of the tool map.
	CauseEdited controlplane.Cause = "edited"

	// CauseKeyHidden marks a remark on a request that has an event of its own.
	CauseKeyHidden controlplane.Cause = "key_hidden"
	// CauseOutcomeUnknown does too.
	CauseOutcomeUnknown controlplane.Cause = "outcome_unknown"
)

// maxText is the most bytes that are kept of a name or a path.
const maxText = 512

// tidy gives an event of any origin a bounded size and a known kind.
func (e *Event) tidy() {
	e.Agent, e.What, e.Line = shorten(e.Agent), shorten(e.What), shorten(e.Line)
	e.Cause, e.Needs = controlplane.Cause(shorten(string(e.Cause))), e.Needs&controlplane.Positive
	e.Count = min(max(e.Count, 1), math.MaxInt32)
	if !slices.Contains(kinds, e.Kind) {
		e.Kind = Run
	}
	if e.Allow && e.Cause == "" {
		e.Cause = controlplane.CauseGranted
	}
}

// shorten keeps both ends, since the end of a path is its name.
func shorten(s string) string {
	if len(s) <= maxText {
		return s
	}
	return strings.ToValidUTF8(s[:maxText/2]+"..."+s[len(s)-maxText/2+len("..."):], "")
}

// stored is an event as one line of JSON holds it, on disk and in a pipe.
type stored struct {
	Event
	Needs string `json:"needs,omitempty"`
	Line  string `json:"line,omitempty"`
}

func encode(events ...Event) (lines []byte) {
	for _, e := range events {
		e.When = e.When.UTC()
		line, _ := json.Marshal(stored{e, e.Needs.String(), e.Line}) // only a year past 9999 can fail
		lines = append(append(lines, line...), '\n')
	}
	return lines
}

// Decode reads one line of the record.
func Decode(line []byte) (Event, bool) {
	var s stored
	if json.Unmarshal(line, &s) != nil || !slices.Contains(kinds, s.Kind) {
		return Event{}, false
	}
	s.Event.Line = s.Line
	s.Event.Needs, _ = controlplane.ParseSet(strings.Fields(s.Needs))
	s.tidy()
	return s.Event, true
}

// lane is a share of the record, in memory and on disk. A flood pushes out only its own lane.
type lane struct {
	kind    Kind
	outcome string
}

// The outcomes. What needed trading is kept apart, so that no number of quotes pushes out an order.
const (
	denied  = "denied"
	allowed = "allowed"
	traded  = "trading"
)

func (k Kind) canTrade() bool { return k != Gate && k != Run && k != File }

func laneOf(e *Event) lane {
	switch {
	case !e.Allow:
		return lane{e.Kind, denied}
	case e.Needs.Has(controlplane.Trading) && e.Kind.canTrade():
		return lane{e.Kind, traded}
	}
	return lane{e.Kind, allowed}
}

// OlderSuffix ends the name of the older of a lane's two files. When the newer is full, it replaces that one.
const OlderSuffix = ".1"

// Files names the newer file of every lane that there can be.
func Files() (names []string) {
	for _, kind := range kinds {
		if names = append(names, lane{kind, denied}.newer(), lane{kind, allowed}.newer()); kind.canTrade() {
			names = append(names, lane{kind, traded}.newer())
		}
	}
	return names
}

func (l lane) newer() string { return string(l.kind) + "-" + l.outcome + ".jsonl" }
func (l lane) older() string { return l.newer() + OlderSuffix }

// gap is an event of this lane that stands for missing ones.
func (l lane) gap(what string) Event {
	e := Event{Kind: l.kind, What: what, Allow: l.outcome != denied, Cause: CauseGap, Count: 1}
	if l.outcome == traded {
		e.Needs = controlplane.SetOf(controlplane.Trading)
	}
	return e
}
