package toolmap

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

const sample = `# A comment.
[[rule]]
tools = ["mcp__*", "twice"]
needs = ["save"]

[[rule]]
needs = ['trading_execution'] # the long name
tools = [
  "mcp__broker__*", # a comment among the names
  "twice",
]

[[rule]]
tools = ["mcp__broker__quote"]
needs = ["global"]
`

func TestAnExactNameBeatsPatternsAndPatternsAddUp(t *testing.T) {
	save, trading := Need{controlplane.SetOf(controlplane.Save), 4}, Need{controlplane.SetOf(controlplane.Trading), 7}
	for _, content := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), strings.TrimSpace(sample)} {
		m, err := Parse([]byte(content))
		require.NoError(t, err)
		require.Equal(t, []Need{save}, m.Lookup("mcp__files__write"))
		require.Equal(t, []Need{save, trading}, m.Lookup("mcp__broker__sell"))
		require.Equal(t, []Need{save, trading}, m.Lookup("twice"))
		require.Equal(t, []Need{{controlplane.SetOf(controlplane.Global), 15}}, m.Lookup("mcp__broker__quote"))
		require.Empty(t, m.Lookup("Twice"))
		require.Empty(t, m.Lookup("x_mcp__files"))
	}
}

var mistakes = map[string]string{
	"[[rule]]\ntools = [\"a\"]\nneed = [\"save\"]":                     `line 3: unknown key "need"`,
	"[[rule]]\ntools = [\"a\"]\nNeeds = [\"save\"]":                    `line 3: unknown key "Needs"`,
	"[[rule]]\ntools = [\"a\"]\n\nneeds = [\"sav\"]":                   `line 4: needs: unknown gate "sav"`,
	"[[rule]]\ntools = [\"a\"]\nneeds = [\"emergency_stop\"]":          "line 3: needs: unknown gate",
	"[[rule]]\ntools = [\"a\"]\nneeds = []":                            "line 3: needs: name at least one gate",
	"[[rule]]\ntools = [\"a\"]\nneeds = \"save\"":                      "line 3: this value has the wrong form: needs must be a list",
	"[[rule]]\ntools = [1]":                                            "line 2: this value has the wrong form: tools must be a list",
	"\n[[rule]]\ntools = [\"a\"]":                                      "line 2: needs: name at least one gate",
	"[[rule]]\ntools = [\"a\"]\nneeds = [\"save\"]\ntools = [\"b\"]":   "line 4: tools stands twice",
	"[[rule]]\ntools = [\"a\"]\nneeds = [\"save\"]\nneeds=['global']":  "line 4: needs stands twice",
	"[[rule]]\ntools = [\"mcp__broker__* \"]\nneeds = [\"trading\"]\n": `line 2: tools: "mcp__broker__* " can match no tool`,
	"[[rules]]":                         `line 1: unknown key "rules"; this place takes [[rule]]`,
	"[rule]":                            "line 1: write [[rule]]",
	"tools = [\"a\"]":                   `line 1: unknown key "tools"; this place takes [[rule]]`,
	"[[rule]]\n\ntools = [“a”]\n":       "line 3: only ASCII may stand here; use straight quotes",
	"[[rule]]\ntools = [\"a\"":          "line 2: ",
	"\xff\xfe[\x00[\x00r\x00u\x00l\x00": "line 1: this is not UTF-8",
	"\n# Gr\xfc\xdfe":                   "line 2: this is not UTF-8",
}

func TestAMistakeIsAnErrorWithItsLine(t *testing.T) {
	for content, want := range mistakes {
		m, err := Parse([]byte(content))
		require.ErrorContains(t, err, want, content)
		require.Nil(t, m)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for content := range mistakes {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		m, err := Parse([]byte(content))
		if err != nil {
			require.ErrorContains(t, err, "etc/tools.toml")
			return
		}
		for _, needs := range m.exact {
			require.NotZero(t, needs[0].Needs&controlplane.Positive)
		}
	})
}
