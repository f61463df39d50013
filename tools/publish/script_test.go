package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// checkout is a tagged repository in which each step of tools/release only notes its name, its
// first flag after the commit, and whether it got the token.
const checkout = `mkdir .ci tools bin; cp "$1" tools/release
printf '#!/bin/sh\necho "${0##*/} $5 ${FORGEJO_TOKEN:-no}${GITHUB_TOKEN:-}" >>../steps; eval "${SPOIL:-}"\n' >.ci/run
printf '#!/bin/sh\ncp .ci/run "$3"\n' >bin/go
chmod +x .ci/run bin/go tools/release; cp .ci/run tools/reproduce
git init -q; git config user.name test; git config user.email test@example.invalid
git add .; git commit -qm first; git tag v1; : >../steps
`

func TestTheReleaseScriptPublishesOnlyATestedTag(t *testing.T) {
	rig.NeedTool(t, "git")
	script, err := filepath.Abs("../release")
	require.NoError(t, err)
	all := []string{"publish -check secret\n", "run  no\n", "reproduce  no\n", "publish -files secret\n"}
	for before, want := range map[string]struct {
		steps int
		cause string
	}{
		":":                               {4, ""},
		"git tag -d v1":                   {0, "has no tag v1"},
		"git commit --allow-empty -m new": {0, "v1 is not checked out"},
		"touch untracked":                 {0, "differs from v1"},
		`export SPOIL='[ $0 != .ci/run ] || ls /a-failing-test'`:   {2, "a-failing-test"},
		`export SPOIL='[ $0 != tools/reproduce ] || touch edited'`: {3, "differs from v1"},
	} {
		folder := t.TempDir()
		command := exec.Command("sh", "-ec", "mkdir clone; cd clone\n"+checkout+before+"\nPATH=$PWD/bin:$PATH tools/release v1", "sh", script)
		command.Dir = folder
		command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + folder, "FORGEJO_TOKEN=secret", "GITHUB_TOKEN=secret"}
		output, err := command.CombinedOutput()
		require.Equal(t, want.cause == "", err == nil, "%s\n%s", before, output)
		require.Contains(t, string(output), want.cause)
		steps, err := os.ReadFile(filepath.Join(folder, "steps"))
		require.NoError(t, err)
		require.Equal(t, strings.Join(all[:want.steps], ""), string(steps), before)
	}
}
