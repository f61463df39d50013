package soak

import (
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// judge compares what arrived with what the audit log says of the gates.
func (s *soak) judge() {
	records, spells := s.Log(), map[string][]spell{}
	mutations := spellsOf(s.t, "mutations", records, s.commands)
	for _, gate := range []string{"save", "delete", "trading"} {
		spells[gate] = both(spellsOf(s.t, gate, records, s.commands), mutations)
	}
	// inOneSpell reports whether the gate can have been open, without a break, at some moment of each action.
	inOneSpell := func(a, b Action) bool {
		return slices.ContainsFunc(spells[gateOf[a.Kind]], func(open spell) bool {
			return open.maybe.overlaps(a.Window) && open.maybe.overlaps(b.Window)
		})
	}

	arrived, trading, cancels := map[string]bool{}, spells["trading"], map[string]int{}
	standing := map[string]Action{} // the latest order that no cancel has followed, by that cancel
	for _, got := range s.all() {
		if n := cancels[got.id]; got.id == cancel || got.id == cancelTool {
			require.True(s.t, n < len(trading) && trading[n].surely.To <= got.at, "%s %d came before its closing", got.id, n)
			delete(standing, got.id)
			cancels[got.id]++
			continue
		}
		action, asked := s.actions[got.id]
		require.True(s.t, asked && !arrived[got.id], "%q arrived twice, or was never sent", got.id)
		arrived[got.id] = true
		action.To = min(action.To, got.at)
		require.True(s.t, inOneSpell(action, action), "passed a closed gate: %+v", action)
		if got.first != "" {
			require.True(s.t, inOneSpell(action, s.actions[got.first]), "its connection outlived a closing: %+v", action)
		}
		if due := cancelOf[action.Kind]; due != "" {
			last, found := standing[due]
			require.True(s.t, !found || inOneSpell(last, action), "no cancel between %+v and %+v", last, action)
			standing[due] = action
		}
	}
	require.Empty(s.t, standing, "no cancel followed the last order")

	for id, action := range s.actions {
		require.True(s.t, arrived[id] || action.Failure != "", "lost: %+v", action)
		// A kept connection may have been cut by an earlier closing.
		require.False(s.t, action.Failure != "" && action.Kind != keptConnection && slices.ContainsFunc(spells[gateOf[action.Kind]], func(open spell) bool {
			return open.surely.From < action.From && action.To < open.surely.To
		}), "refused at an open gate: %+v", action)
	}
	for _, kind := range slices.Sorted(maps.Keys(gateOf)) {
		s.t.Logf("%s: %d allowed, %d refused", kind, s.tally[outcome{kind, true}], s.tally[outcome{kind, false}])
	}
	s.t.Logf("%d commands, %d records, %d expiries; trading closed %d times, and %d cancels came by the API and %d by MCP",
		len(s.commands), len(records), s.expiries(), len(trading), cancels[cancel], cancels[cancelTool])
}

func (s *soak) expiries() (count int) {
	for _, record := range s.Log() {
		if strings.Contains(record[4], "(expired)") {
			count++
		}
	}
	return count
}
