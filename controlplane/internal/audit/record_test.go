package audit

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

func TestALineHasOneSpelling(t *testing.T) {
	record := Record{"2027-01-02T03:04:05Z", "zoë", "save_execution", "OFF", "ON", "a | b\n\\c\x1b\u2028\xff \"日本\"", "id"}
	require.Equal(t, `2027-01-02T03:04:05Z | zoë | save_execution | OFF | ON | a \x7c b\n\\c\x1b\u2028\xff "日本" | id`, record.Line())
}

func TestLinesOfOlderScriptsKeepTheirBackslashes(t *testing.T) {
	record, ok := ParseLine(`2026-05-01 10:00:00 | root | save_execution | OFF | ON | see C:\temp\x | id` + "\r")
	require.True(t, ok)
	require.Equal(t, `see C:\temp\x`, record.Why)
	require.Equal(t, "id", record.BootID)
	_, dated := record.Time()
	require.True(t, dated)
	for _, other := range []string{"", "# notes", "a | b | c | d | e | f", "a | b | c | d | e | f | g | h"} {
		_, ok := ParseLine(other)
		require.False(t, ok, other)
	}
}

// FuzzLine shows that any text gives one record and reads back unchanged, and that any line can be read.
func FuzzLine(f *testing.F) {
	for _, seed := range []string{"", " | ", "x\n2027 | root | emergency_stop | ON | OFF | forged | id", `\x7c\\"`, "\r\u0085\u2029\u202e\xc3", " "} {
		f.Add("alice", seed)
	}
	f.Fuzz(func(t *testing.T, who, why string) {
		record := Record{When: why, Who: who, What: "w", Old: who, New: why, Why: why, BootID: who}
		line := record.Line()
		require.Equal(t, 6, strings.Count(line, "|"))
		require.True(t, utf8.ValidString(line))
		require.False(t, strings.ContainsFunc(line, text.IsControl))
		back, ok := ParseLine(line)
		require.True(t, ok)
		require.Equal(t, record, back)
		if foreign, ok := ParseLine(why); ok {
			again, _ := ParseLine(foreign.Line())
			require.Equal(t, foreign, again)
		}
	})
}
