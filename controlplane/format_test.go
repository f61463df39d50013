package controlplane_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

type stateCase struct {
	Name, File, Effective string
	Content               *string
	Cause                 controlplane.Cause
}

func stateCases(t testing.TB) []stateCase {
	content, err := os.ReadFile("testdata/state-files.json")
	require.NoError(t, err)
	filled := strings.NewReplacer("{boot_id}", thisBoot(t), "{other_boot_id}", otherBoot).Replace(string(content))
	var document struct{ Cases []stateCase }
	require.NoError(t, json.Unmarshal([]byte(filled), &document))
	require.Len(t, document.Cases, 38)
	return document.Cases
}

func TestEachStateFileGetsItsVerdictAndCause(t *testing.T) {
	for _, c := range stateCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			reader, g := allOpen(t), controlplane.EmergencyStop
			if positive, err := controlplane.ParseGate(c.File); err == nil {
				g = positive
			}
			require.NoError(t, os.Remove(pathOf(reader, g)))
			if c.Content != nil {
				put(t, reader, g, *c.Content)
			}
			state := reader.State()
			require.Equal(t, c.Effective, state.Effective(g))
			require.Equal(t, c.Cause, state.Cause(g))
			require.Equal(t, (c.Effective == "ON") == (g != controlplane.EmergencyStop), reader.Check(controlplane.Save).Allow)
			if c.Cause == controlplane.CauseMalformed {
				require.Regexp(t, "^state/"+c.File+" is malformed: .*; type ", state.Detail(g))
			}
		})
	}
}

func TestTheLimitsAreExact(t *testing.T) {
	reader, grant := allOpen(t), "ON\nboot_id="+thisBoot(t)+"\n"
	for content, want := range map[string]controlplane.Cause{
		grant + strings.Repeat("\n", 4096-len(grant)):                 controlplane.CauseGranted,
		grant + strings.Repeat("\n", 4097-len(grant)):                 controlplane.CauseMalformed,
		grant + "expires_uptime_ms=" + strings.Repeat("9", 18):        controlplane.CauseGranted,
		grant + "expires_uptime_ms=" + "1" + strings.Repeat("0", 18):  controlplane.CauseMalformed,
		grant + "expires_uptime_ms=+99999999999999":                   controlplane.CauseMalformed,
		grant + "expires_uptime_ms=":                                  controlplane.CauseMalformed,
		grant + "expires_uptime_ms=1\nexpires_uptime_ms=999999999999": controlplane.CauseMalformed,
		"ON\rboot_id=" + thisBoot(t):                                  controlplane.CauseMalformed,
	} {
		put(t, reader, controlplane.Save, content)
		require.Equal(t, want, reader.Check(controlplane.Save).Cause, "%.80q", content)
	}
}

// FuzzParse holds the parser to the format, written again as one regular expression.
func FuzzParse(f *testing.F) {
	for _, c := range stateCases(f) {
		if c.Content != nil {
			f.Add(*c.Content)
		}
	}
	const (
		start  = `^\x{feff}?([ \t]*\r?\n)*[ \t]*`
		next   = `([ \t]*\r?\n)+[ \t]*`
		end    = `([ \t]*\r?\n)*[ \t]*\r?$`
		boot   = next + `boot_id=[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`
		expiry = next + `expires_uptime_ms=[0-9]{1,18}`
		keys   = `(` + boot + `|` + boot + expiry + `|` + expiry + boot + `)`
	)
	formats := map[controlplane.Gate]map[controlplane.Raw]*regexp.Regexp{
		controlplane.Save: {
			controlplane.On:  regexp.MustCompile(start + `ON` + keys + end),
			controlplane.Off: regexp.MustCompile(start + `OFF(` + keys + `|` + expiry + `)?` + end),
		},
		controlplane.EmergencyStop: {
			controlplane.On:  regexp.MustCompile(start + `ON` + end),
			controlplane.Off: regexp.MustCompile(start + `OFF` + end),
		},
	}
	f.Fuzz(func(t *testing.T, content string) {
		for g, byRaw := range formats {
			file := controlplane.Parse(g, []byte(content))
			for raw, format := range byRaw {
				require.Equal(t, len(content) <= 4096 && format.MatchString(content), file.Raw == raw, "%s as %s", g, raw)
			}
			if file.Raw == controlplane.On {
				require.Equal(t, file, controlplane.Parse(g, file.Bytes()))
			}
		}
	})
}
