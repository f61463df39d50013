package manifest

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const sum = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

var refused = []string{
	"", sum + "  a", sum + " *a\n", sum + "  a\r\n", strings.ToUpper(sum) + "  a\n", sum[2:] + "  a\n", sum + "  \n",
	sum + "  ../a\n", sum + "  /a\n", sum + "  a/./b\n", sum + "  .\n", sum + "  a\n" + sum + "  a\n", sum + "  a\n\n",
}

func TestOnlyTheOneSpellingIsRead(t *testing.T) {
	m, err := Parse([]byte(sum + "  bin/b\n" + sum + "  a b\n"))
	require.NoError(t, err)
	require.Equal(t, []string{"a b", "bin/b"}, m.Names())
	for _, list := range refused {
		_, err := Parse([]byte(list))
		require.ErrorContains(t, err, "SHA256SUMS", "%q", list)
	}
}

// FuzzParse shows that no name leaves the folder, and that a list has no second spelling.
func FuzzParse(f *testing.F) {
	for _, seed := range append(refused, sum+"  bin/b\n"+sum+"  a\n") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		m, err := Parse([]byte(list))
		if err != nil {
			require.Nil(t, m)
			return
		}
		for name := range m {
			require.True(t, filepath.IsLocal(name) && filepath.Clean(name) == name, name)
		}
		require.Equal(t, slices.Sorted(strings.Lines(list)), slices.Sorted(strings.Lines(string(m.Bytes()))))
	})
}
