package server

import (
	"encoding/json"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const maxReason = 600 // even if JSON escapes every byte, the reply fits a line

var allowed = []byte(gateclient.Allowed)

// answer replies to one request, or else returns the gates of a valid watch.
func (s *Server) answer(line, user string) (verdict gateclient.Verdict, watched controlplane.Set) {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' || r == '\n' })
	switch {
	case len(words) == 2 && words[0] == "tool":
		return s.answerTool(words[1], user), 0
	case len(words) == 0 || words[0] != "check" && words[0] != "watch":
		return deny(gateclient.CauseBadRequest, "send check GATE..., watch GATE... or tool NAME"), 0
	}
	gates, err := controlplane.ParseSet(words[1:])
	if err != nil {
		return deny(controlplane.CauseUnknownGate, err.Error()), 0
	}
	if words[0] == "watch" {
		return verdict, gates
	}
	return gateclient.VerdictOf(s.decide(gates)), 0
}

func (s *Server) decide(gates controlplane.Set) controlplane.Decision {
	awake.Request()
	return s.queues[gates].decide(func() controlplane.Decision {
		s.readings <- struct{}{}
		defer func() { <-s.readings }()
		return s.reader.CheckSet(gates)
	})
}

func deny(cause controlplane.Cause, reason string) gateclient.Verdict {
	return gateclient.Verdict{Cause: cause, Reason: text.Cut(text.Line(reason), maxReason)}
}

func encode(verdict gateclient.Verdict) []byte {
	if verdict.Allow {
		return allowed
	}
	line, _ := json.Marshal(verdict) // strings and a bool cannot fail
	return append(line, '\n')
}

// encodeWatched has the counts even where they are zero.
func encodeWatched(verdict gateclient.Verdict) []byte {
	line, _ := json.Marshal(struct {
		gateclient.Verdict
		Closings uint64 `json:"closings"`
		Stops    uint64 `json:"stops"`
	}{verdict, verdict.Closings, verdict.Stops})
	return append(line, '\n')
}
