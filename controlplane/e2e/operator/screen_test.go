package operator_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func onTerminal(t *testing.T, argv ...string) []string {
	rig.NeedTool(t, "script")
	return []string{"script", "-qefc", "exec env TERM=xterm " + strings.Join(argv, " "), "/dev/null"}
}

func TestStatusFitsOneScreenAndHasColourOnATerminalOnly(t *testing.T) {
	h := rig.Granted(t)
	h.Ctl("grant", "global", "--for", "29d23h59m", "--why", strings.Repeat("long ", 200)).OK()
	h.Ctl("revoke", "mutations").OK()
	screen := strings.ReplaceAll(h.Ctl("status").OK(), h.Path("bin/controlctl")+" --root "+h.Root, "controlctl")
	require.Less(t, strings.Count(screen, "\n"), 24)
	require.NotRegexp(t, `.{81}|\x1b`, screen)
	rig.Run(t, onTerminal(t, h.Command("controlctl", "status")...)...).OK("\x1b[32mopen")
	require.NotContains(t, rig.Run(t, onTerminal(t, append([]string{"NO_COLOR=1"}, h.Command("controlctl", "status")...)...)...).OK("open"), "\x1b")
}

func TestEveryCommandThatStatusOffersWorks(t *testing.T) {
	h := rig.Install(t)
	for _, goal := range []string{"Lift the stop", "Open trading", "Open save", "Stop it all"} {
		offer := regexp.MustCompile(goal + `: +(sudo )?(.*)`).FindStringSubmatch(h.Ctl("status").OK(goal))
		rig.Run(t, "sh", "-c", offer[2]).OK()
	}
	require.Len(t, h.Log(), 1+1+3+1+5)
}

func TestWatchShowsEachChange(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	screen := rig.Start(t, onTerminal(t, h.Command("controlctl", "status", "--watch")...)...)
	lines := rig.Start(t, h.Command("controlctl", "status", "--watch", "--json")...)
	screen.Await("Open: global mutations save delete trading.")
	lines.Await("granted")
	h.Ctl("grant", "save", "--for", "3s", "--why", "x").OK()
	screen.Await("its grant has expired")
	lines.Await(`"cause":"expired"`)
	h.Type("emergency_stop", "ON")
	screen.Await("\x1b[2J\x1b[1;31mSTOPPED")
	lines.Await(`"cause":"on"`)
}

func TestCompletions(t *testing.T) {
	rig.NeedTool(t, "bash", "zsh", "fish")
	ctl := rig.Shared().Path("bin/controlctl")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		rig.Feed(t, rig.Run(t, ctl, "completion", shell).OK("controlctl"), "env", "HOME="+rig.TempDir(t), shell, "-n").OK()
	}
	offered := rig.Run(t, "env", "HOME="+rig.TempDir(t), "PATH="+filepath.Dir(ctl)+":"+os.Getenv("PATH"), "fish", "-c",
		"controlctl completion fish | source; complete -C 'controlctl grant global '; complete -C 'controlctl sto'").OK("trading\n", "stop")
	require.NotContains(t, offered, "global")
}
