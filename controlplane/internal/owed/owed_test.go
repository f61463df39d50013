package owed

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

func open(t *testing.T, root layout.Root, profile string) (File, Note) {
	require.NoError(t, os.MkdirAll(root.Path(layout.State), 0o700))
	f, note, err := Open(root, profile, "api", "broker")
	require.NoError(t, err)
	t.Cleanup(f.Close)
	return f, note
}

func list(t *testing.T, root layout.Root) []Debt {
	debts, err := List(root)
	require.NoError(t, err)
	return debts
}

func TestTheStoredFormatStillOpens(t *testing.T) {
	fixture, err := os.Open("testdata/note.json")
	require.NoError(t, err)
	defer File{file: fixture}.Close()
	assert.Equal(t, Note{Failure: "DELETE /v2/orders: the API answered 500", Open: &Period{[]string{"global", "trading"}, "0f0e0d0c-0b0a-4908-8706-050403020100", 3}}, read(fixture))
}

func TestTheLongestNoteFitsOneSector(t *testing.T) {
	f, _ := open(t, layout.Root(t.TempDir()), "p")
	period := &Period{strings.Fields("global mutations save delete trading"), strings.Repeat("0", 36), 1<<64 - 1}
	for _, failure := range []string{`"`, "\x00", "\xff", "ü"} {
		require.NoError(t, f.Write(Note{true, strings.Repeat(failure, 1000), period}))
		assert.Equal(t, period, read(f.file).Open)
	}
}

func TestOnlyTheSameProfileTakesOverAndOnlyFromAnEndedRun(t *testing.T) {
	root := layout.Root(t.TempDir())
	first, _ := open(t, root, "p")
	assert.Empty(t, list(t, root))
	require.NoError(t, first.Write(Note{Due: true}))
	second, note := open(t, root, "p")
	assert.Zero(t, note)
	assert.Equal(t, []Debt{{"p", "api", "broker", true, true, "", first.file.Name()}}, list(t, root))

	first.Close()
	second.Close()
	_, note = open(t, root, "p2")
	assert.Zero(t, note)
	assert.Equal(t, []Debt{{"p", "api", "broker", false, false, "", first.file.Name()}}, list(t, root))
	third, note := open(t, root, "p")
	assert.True(t, note.Due)
	assert.NoFileExists(t, second.file.Name())
	assert.Equal(t, []Debt{{"p", "api", "broker", true, true, "", third.file.Name()}}, list(t, root))
}

func TestOneOfTwoRunsKeepsTheNote(t *testing.T) {
	root, note := layout.Root(t.TempDir()), Note{Open: &Period{Needs: []string{"trading"}}}
	first, _ := open(t, root, "p")
	second, _ := open(t, root, "p")
	stranger, _ := open(t, root, "p2")
	for _, f := range []File{first, second, stranger} {
		require.NoError(t, f.Write(note))
	}
	first.HandOver(root)
	second.HandOver(root)
	assert.Zero(t, read(first.file))
	assert.Equal(t, note, read(second.file))
}

func TestADamagedNoteIsOwed(t *testing.T) {
	root := layout.Root(t.TempDir())
	f, _ := open(t, root, "p")
	f.Close()
	for _, content := range []string{"{", "\x00\x00", `{"open":{}}`} {
		require.NoError(t, os.WriteFile(f.file.Name(), []byte(content), 0o600))
		assert.Len(t, list(t, root), 1, content)
	}
}

func TestADebtShowsWhileOneRunAfterAnotherTakesItOver(t *testing.T) {
	root := layout.Root(t.TempDir())
	first, _ := open(t, root, "p")
	require.NoError(t, first.Write(Note{Due: true}))
	first.Close()
	for n := range 100 { // these are read first, and owe nothing
		require.NoError(t, os.WriteFile(root.Path(fmt.Sprint(Folder, "/other@api@broker@", n)), nil, 0o600))
	}
	var over atomic.Bool
	var runs sync.WaitGroup
	defer runs.Wait()
	runs.Go(func() {
		defer over.Store(true)
		for range 60 {
			f, _, err := Open(root, "p", "api", "broker")
			assert.NoError(t, err)
			f.Close()
		}
	})
	for !over.Load() {
		require.NotEmpty(t, list(t, root))
	}
}
