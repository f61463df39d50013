package wall_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// The kernel removes a mount from every namespace when the file below it is replaced.
func TestTheAgentKeepsItsResolverWhenTheHostReplacesItsOwn(t *testing.T) {
	s := newScene(t)
	s.profile("agent", "")
	etc := rig.TempDir(t)
	rig.Run(t, "sh", "-ec", "cd "+etc+"; cp /etc/passwd /etc/group .; echo old >hosts; ln -s /run/resolved/stub resolv.conf").OK()
	agent := rig.StartShell(t, rig.Inside(t, "mount --bind "+etc+" /etc", s.Confined("agent", "bash")...)...)
	for _, change := range []string{
		"echo new >new; mv new hosts; ln -sfn /run/resolvconf/file resolv.conf; echo new >nsswitch.conf",
		"rm resolv.conf; echo new >resolv.conf; sed -i s/new/newer/ hosts nsswitch.conf",
	} {
		rig.Run(t, "sh", "-ec", "cd "+etc+"; "+change).OK()
		rig.Until(t, "the agent's own files", func() bool {
			return agent.Do("grep localhost /etc/hosts && grep 127.0.0.53 /etc/resolv.conf && grep 'files dns' /etc/nsswitch.conf").Code == 0
		})
		require.Equal(t, "3\n", agent.Do("grep -c ' /etc/[a-z.]* ro,' /proc/self/mountinfo").OK())
		require.Contains(t, rig.Read(t, etc+"/hosts"), "new")
	}
}

func TestAnUpgradeLeavesARunningAgentItsGatesAndPrograms(t *testing.T) {
	s := newScene(t, "reports")
	s.profile("agent", "workdir = '@'\n[files]\nguarded = ['@/reports']")
	agent := rig.StartShell(t, s.Path("bin/control-gate"), "run", "--root", s.Root, "--profile", "agent", "--", "bash")
	next := rig.Unpack(t)
	rig.Run(t, "sh", "-ec", `for program in "$0"/*; do echo >>"$program"; done`, next.Path("bin")).OK()
	next.Resum(t)
	rig.Run(t, next.Path("bin/control-deploy"), "--root", s.Root, "install").OK()
	agent.Do("wc -c <" + s.Path("bin/control-gate")).
		OK(rig.Run(t, "stat", "-c%s", next.Path("bin/control-gate")).OK())
	agent.Do(`sleep 0.6; touch reports/x && control-gate check save && echo '{"tool_name":"write_file"}' | control-gate hook`).OK()
	s.Ctl("revoke", "save").OK()
	agent.Do("touch reports/y").Exits(1, "Read-only")
	s.Ctl("stop").OK("agent")
	agent.Wait().Exits(77)
}

// The network helper may read only the folders that were there at its start, so it would refuse all for ever.
func TestPuttingBackACopyOfTheStateOrTheSettingsEndsTheRun(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"state", "etc"} {
		t.Run(folder, func(t *testing.T) {
			s := newScene(t)
			agent := s.shell("")
			s.Ctl("revoke", "trading").OK()
			waiting := rig.Start(t, s.Command("control-gate", "run", "--profile", "agent", "--gate", "trading", "--wait", "--", "sleep", "600")...)
			waiting.Await("waiting")
			rig.Run(t, "cp", "-a", s.Path(folder), s.Path("copy")).OK()
			require.NoError(t, unix.Renameat2(unix.AT_FDCWD, s.Path("copy"), unix.AT_FDCWD, s.Path(folder), unix.RENAME_EXCHANGE))
			agent.Wait().Exits(77, s.Path(folder), "replaced")
			s.Ctl("grant", "trading", "--why", "x").OK()
			waiting.Wait().Exits(77, s.Path(folder), "replaced")
		})
	}
}

func TestEveryThreadOfOursHasItsProgramsName(t *testing.T) {
	agent := newScene(t).shell("")
	for part, name := range map[string]string{"control-sandbox network": "control-sandbox\n", "control-gate: supervisor": "gate-supervisor\n"} {
		require.Equal(t, name, rig.Run(t, "sh", "-c", fmt.Sprintf("cat /proc/%d/task/*/comm | sort -u", find(t, agent, part))).Out)
	}
}
