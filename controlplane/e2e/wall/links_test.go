package wall_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestAHardLinkIntoWeakerRulesRefusesTheStart(t *testing.T) {
	for name, c := range map[string]struct {
		script  string
		refused bool
	}{
		"guarded to scratch":       {"ln reports/a/file home/a/link", true},
		"to a nested scratch":      {"ln reports/a/file reports/build/link", true},
		"another's to guarded":     {"ln ticks/file reports/link", true},
		"anybody's to write":       {"ln ticks/file home/link; chown 0 ticks/file; chmod 666 ticks/file", true},
		"not the agent's to write": {"ln ticks/file home/link; chown 0 ticks/file", false},
		"within one kind":          {"ln reports/a/file reports/link; cp -p ticks/file home; ln home/file reports/build/link", false},
		"to a read-only folder":    {"ln reports/a/file link", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "home/a", "reports/a", "reports/build", "ticks")
			s.profile("other", "[files]\nadd_only = ['@/ticks']")
			s.profile("agent", "[files]\nscratch = ['@/home', '@/reports/build']\nguarded = ['@/reports']")
			rig.Run(t, "env", "-C", s.data, "sh", "-ec", "umask 022; touch reports/a/file ticks/file; chown "+rig.Agent+" reports/a/file ticks/file; "+c.script).OK()
			if result := rig.Run(t, s.Confined("agent", "echo", "ran")...); c.refused {
				require.Empty(t, result.Exits(1, "/link is a hard link to"))
				s.Ctl("doctor").Exits(1, "/link is a hard link to")
			} else {
				result.OK("ran")
			}
		})
	}
}

func TestAHardLinkAmongManyNamesIsFoundBeforeTheStart(t *testing.T) {
	s := newScene(t, "home", "reports")
	s.profile("agent", "[files]\nscratch = ['@/home']\nguarded = ['@/reports']")
	s.unconfined().Do("touch reports/file").OK()
	for n := range 5000 {
		require.NoError(t, os.Symlink("file", s.at(fmt.Sprint("home/", n))))
	}
	names, err := os.Open(s.at("home"))
	require.NoError(t, err)
	inOrder, err := names.Readdirnames(0)
	require.NoError(t, errors.Join(err, names.Close()))
	last := s.at("home/" + inOrder[len(inOrder)-1])
	require.NoError(t, errors.Join(os.Remove(last), os.Link(s.at("reports/file"), last)))
	rig.Run(t, s.Confined("agent", "sh", "-c", "echo changed >"+last)...).Exits(1, last+" is a hard link to")
	require.Empty(t, rig.Read(t, s.at("reports/file")))
	require.NoError(t, os.Remove(last))
	rig.Run(t, s.Confined("agent", "echo", "ran")...).OK("ran")
}

func TestAGuardedFileIsNoStreamOfTheAgents(t *testing.T) {
	s := newScene(t, "home", "reports", "ticks")
	s.profile("other", "[files]\nadd_only = ['@/ticks']")
	s.profile("agent", "[files]\nscratch = ['@/home']\nguarded = ['@/reports']")
	s.unconfined().Do("ln -s reports link").OK()
	for _, fd := range []string{"0", "1", "2"} {
		for folder, code := range map[string]int{"reports": 1, "link": 1, "ticks": 1, "home": 0} {
			log := s.at(folder + "/log" + fd)
			result := rig.Run(t, append([]string{"sh", "-c", `exec "$@" ` + fd + `<>"$0"`, log}, s.Confined("agent", "sh", "-c", "echo written >&"+fd)...)...)
			result.Exits(code)
			if code == 0 {
				require.Equal(t, "written\n", rig.Read(t, log))
			} else {
				require.NotContains(t, rig.Read(t, log), "written")
				require.Contains(t, result.Err+rig.Read(t, log), "with no gate")
			}
		}
	}
}
