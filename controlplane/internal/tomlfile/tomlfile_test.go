package tomlfile

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

type sample struct {
	Name  string `toml:"name"`
	Calls []struct {
		Ports     []uint16       `toml:"ports"`
		Arguments map[string]any `toml:"arguments"`
	} `toml:"call"`
	Files struct {
		Kept []string `toml:"kept"`
	} `toml:"files"`
	Private string
}

func TestAMistakeNamesItsLine(t *testing.T) {
	for content, want := range map[string]string{
		"\nprivate = 'x'":                   `line 2: unknown key "private"; this place takes name, [[call]], [files]`,
		"kept = []":                         `line 1: unknown key "kept"; this place takes name, [[call]], [files]; move it below [files]`,
		"[files]\nports = []":               `line 2: unknown key "ports"; this place takes kept; move it below [[call]]`,
		"name = nobody":                     `line 1: expected a value; put a text in " "`,
		"[files]\nkept = [\n/srv]":          `line 3: expected a value; put a text in " "`,
		"\nname =\n":                        `line 2: expected a value`,
		"[[call]]\nname = 'x'":              `line 2: unknown key "name"; this place takes ports, arguments; move it above`,
		"name = 1":                          `line 1: this value has the wrong form: name must be a text in " "`,
		"[[call]]\nports = [\n1, '2']":      "line 2: this value has the wrong form: ports must be a list in [ ], each item a whole number",
		"[[call]]\nports = [70000]":         "line 2: ",
		"[[call]]\nports = []\nports = [1]": "line 3: ports stands twice in one table, first on line 2",
		"[[call]]\narguments = {a=1, a=2}":  "line 2: ",
	} {
		_, err := Decode("a.toml", []byte(content), new(sample))
		require.ErrorContains(t, err, "a.toml "+want, content)
	}
}

func TestAnythingMayStandWhereNoFormIsGiven(t *testing.T) {
	var got sample
	file, err := Decode("a.toml", []byte("[[call]]\n[[call]]\nports = [ # one\n1, # two\n2]\narguments = { filter = { side = 'buy' }, a.b = [{ c = 1 }] }"), &got)
	require.NoError(t, err)
	require.Equal(t, map[string]any{"side": "buy"}, got.Calls[1].Arguments["filter"])
	require.EqualError(t, file.Locate(At("call.1", At("ports", errors.New("no")))), "a.toml line 3: ports: no")
	require.Equal(t, []int{1, 0}, []int{file.Line("call.0.ports"), file.Line("name")})
}
