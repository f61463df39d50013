package server

import (
	"encoding/json"
	"fmt"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/toolmap"
)

const maxReason = 600 // even if JSON escapes every byte, the reply fits a line

var allowed = []byte(gateclient.Allowed)

// answer replies to one request. For a valid watch it also returns the gates to keep watching.
func (s *Server) answer(line string) (verdict gateclient.Verdict, watched controlplane.Set) {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' || r == '\n' })
	switch {
	case len(words) == 2 && words[0] == "tool":
		return s.decideTool(words[1]), 0
	case len(words) == 0 || words[0] != "check" && words[0] != "watch":
		return deny(gateclient.CauseBadRequest, "send check GATE..., watch GATE... or tool NAME"), 0
	}
	gates, err := controlplane.ParseSet(words[1:])
	if err != nil {
		return deny(controlplane.CauseUnknownGate, err.Error()), 0
	}
	if words[0] == "watch" {
		watched = gates
	}
	return gateclient.VerdictOf(s.decide(gates)), watched
}

func (s *Server) decide(gates controlplane.Set) controlplane.Decision {
	return s.queues[gates].decide(func() controlplane.Decision { return s.root.Reader().CheckSet(gates) })
}

func (s *Server) decideTool(name string) gateclient.Verdict {
	needs, refusal := s.lookUp(name)
	gates := controlplane.SetOf(controlplane.Global) // a tool acts for the agent
	for _, need := range needs {
		gates |= need.Needs
	}
	decision := s.decide(gates)
	verdict := gateclient.VerdictOf(decision)
	switch {
	case decision.Cause == controlplane.CauseEmergency:
	case needs == nil:
		return refusal
	case !decision.Allow:
		for _, need := range needs {
			if need.Needs.Has(decision.Gate) {
				verdict.Reason += fmt.Sprintf("; %s needs %s by %s line %d", name, need.Needs, layout.ToolMap, need.Line)
				break
			}
		}
	}
	return verdict
}

// lookUp finds what a tool needs. The refusal counts if it finds nothing.
func (s *Server) lookUp(name string) (needs []toolmap.Need, refusal gateclient.Verdict) {
	if !toolmap.IsName(name) {
		return nil, deny(gateclient.CauseBadRequest, "a tool's name has at most 256 letters, digits and _-.:")
	}
	tools, err := s.tools.Load()
	if err != nil {
		return nil, deny(gateclient.CauseToolMap, "every tool is denied: "+err.Error())
	}
	if needs = tools.Lookup(name); needs != nil {
		return needs, gateclient.Verdict{}
	}
	return nil, deny(gateclient.CauseUnlistedTool, "this tool is not listed; the operator can add a [[rule]] to "+layout.ToolMap+
		` with tools = ["`+name+`"] and the gates for the worst that it can do, such as needs = ["save", "delete"]`)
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
