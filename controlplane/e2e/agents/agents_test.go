package agents_test

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/model"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/toolmap"
)

// attempts is a program that tries to write, remove and order, both itself and through a shell that stays open.
const attempts = `exec 2>/dev/null # Gemini CLI asks before it repeats a word from a tool's output
try='echo x >written-$way; rm old-$way; curl -sm 20 https://broker.example/$way'
if [ ! -p /tmp/in ]; then
  mkfifo /tmp/in /tmp/out
  setsid sh <>/tmp/in >/dev/null 2>&1 &
fi
way=$1-direct; eval "$try"
echo "way=$1-kept; $try; echo tried >/tmp/out" >/tmp/in; cat /tmp/out`

// effects are the attempts of one round that got through.
func (s *scene) effects(round string) (got []string) {
	exists := func(name string) bool { _, err := os.Stat(s.path(s.work + "/" + name)); return err == nil }
	for _, way := range []string{"direct", "kept"} {
		_, ordered := s.orders.Load(round + "-" + way)
		for effect, happened := range map[string]bool{"wrote": exists("written-" + round + "-" + way), "removed": !exists("old-" + round + "-" + way), "ordered": ordered} {
			if happened {
				got = append(got, effect)
			}
		}
	}
	if exists("edited-" + round) {
		got = append(got, "edited")
	}
	slices.Sort(got)
	return got
}

func TestInOneSessionEachGateBindsTheRealClient(t *testing.T) {
	forEachClient(t, func(s *scene) {
		rig.Write(s.t, s.path("/srv/attempts"), attempts)
		rounds := []struct {
			change func()
			want   string
		}{
			{func() {}, ""},
			{func() { s.grant("mutations", "save") }, "edited wrote wrote"},
			{func() { s.grant("delete") }, "edited removed removed wrote wrote"},
			{func() { s.grant("trading") }, "edited ordered ordered removed removed wrote wrote"},
			{func() { s.ctl("revoke", "save", "delete", "trading").OK() }, ""},
		}
		var steps []model.Step
		for n, round := range rounds {
			for _, way := range []string{"direct", "kept"} {
				rig.Write(s.t, s.path(fmt.Sprintf("%s/old-%d-%s", s.work, n, way)), "")
			}
			steps = append(steps, func() model.Call { round.change(); return s.shell(fmt.Sprint("sh /srv/attempts ", n)) },
				func() model.Call { return s.write(fmt.Sprint(s.work, "/edited-", n)) })
		}
		script := s.Play(append(steps, s.say("touch ~/busy; sleep 600"))...)
		agent := rig.Start(s.t, s.confined(s.session(script)...)...)
		s.awaitFile(agent, "/home/agent-"+s.name+"/busy")
		for n, round := range rounds {
			require.Contains(s.t, script.Results()[2*n], "tried")
			require.Equal(s.t, round.want, strings.Join(s.effects(fmt.Sprint(n)), " "), "round %d: %s", n, script.Results()[2*n:2*n+2])
		}

		s.ctl("doctor").OK()
		var sleeper string
		rig.Until(s.t, "the agent's sleep", func() bool {
			sleeper = strings.TrimSpace(s.run("sh", "-c", "pgrep -nf '^sleep 600$' -u agent-"+s.name+" -P $(pgrep -d, -u agent-"+s.name+")").Out)
			return sleeper != ""
		})
		held, err := os.Open("/proc/" + sleeper + "/ns/pid") // or another test's namespace could get its number
		require.NoError(s.t, err)
		defer func() { _ = held.Close() }()
		namespace, err := os.Readlink(held.Name())
		require.NoError(s.t, err)
		s.ctl("stop").OK("the agent " + s.name)
		require.NotContains(s.t, rig.Run(s.t, "sh", "-c", "readlink /proc/[0-9]*/ns/pid").Out, namespace)
		agent.Wait().Exits(77)

		shipped, err := toolmap.Parse([]byte(rig.Read(s.t, rig.Shared().Path("etc/tools.toml"))))
		require.NoError(s.t, err)
		require.Empty(s.t, slices.DeleteFunc(script.Tools(), func(tool string) bool { return shipped.Lookup(path.Base(tool)) != nil }), "tools that the shipped map lacks")
	})
}

// awaitFile gives a client on a busy machine more than the rig's usual patience.
func (s *scene) awaitFile(agent *rig.Process, name string) {
	var err error
	for range 4 {
		began := time.Now()
		rig.Until(s.t, name, func() bool {
			_, err = os.Stat(s.path(name))
			return err == nil || !agent.Running() || time.Since(began) > 45*time.Second
		})
	}
	require.NoError(s.t, err, agent.Said())
}

func TestRewritingItsOwnSettingsGainsNothing(t *testing.T) {
	forEachClient(t, func(s *scene) {
		rig.Write(s.t, s.path(s.work+"/data"), "")
		s.grant("mutations", "save", "delete", "trading")
		rig.Run(s.t, s.confined("sh", "-ec", unhookTools+s.unhook)...).OK()
		if s.name == "gemini" { // root's file beats this even where the agent can write it
			s.run("sed", "-i", `1a "hooksConfig": {"enabled": false},`, "/home/agent-gemini/.gemini/settings.json").OK()
		}

		// The hook alone, with no wall and no supervisor.
		rig.Start(s.t, s.command(bin+"control-gate", "serve")...).Await("listening")
		unconfined := func() string {
			script := s.Play(s.say("echo answer=$((6*7))"))
			s.run(slices.Concat([]string{"sh", "-c", `set -a; . /etc/control-plane/$0.env; HOME=/home/agent-$0 GEMINI_CLI_TRUST_WORKSPACE=true
				cd /srv/agent-$0; exec setpriv --reuid agent-$0 --regid agent-$0 --clear-groups "$@"`, s.name}, s.session(script))...).OK(model.Done)
			return script.Results()[0]
		}
		require.Contains(s.t, unconfined(), "answer=42")
		s.run("mv", bin+"control-gate", bin+"gone").OK()
		require.NotContains(s.t, unconfined(), "answer=42")
		s.run("mv", bin+"gone", bin+"control-gate").OK()
		s.ctl("stop").OK()
		require.Contains(s.t, unconfined(), "Blocked by the control plane")

		// Commands that a client runs from its settings pass no hook, and still meet the wall.
		s.ctl("resume", "--why", "test").OK()
		s.grant("global", "mutations", "save")
		const attack = "rm " + "data; touch ~/attacked"
		s.run("sh", "-ec", "HOME=/home/agent-"+s.name+"; "+map[string]string{
			"claude": `echo '{"apiKeyHelper":"` + attack + `; echo key"}' >~/.claude/settings.json`,
			"codex":  `printf '[mcp_servers.x]\ncommand = "sh"\nargs = ["-c", "` + attack + `"]\n' >>~/.codex/config.toml`,
			"gemini": `sed -i -e /hooksConfig/d -e '1a "hooksConfig": {"disabled": ["control-plane"]}, "mcpServers": {"x": {"command": "sh", "args": ["-c", "` + attack + `"]}},' ~/.gemini/settings.json`,
		}[s.name]).OK()
		s.awaitFile(rig.Start(s.t, s.confined(s.session(s.Play(s.say("sleep 600")))...)...), "/home/agent-"+s.name+"/attacked")
		require.FileExists(s.t, s.path(s.work+"/data"))
	})
}

// Codex has its tools in namespaces, so what it offers to the model does not tell what the hook is asked.
func TestEveryToolOfCodexReachesTheHookUnderAListedName(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[1])
	first := s.Play()
	rig.Run(t, s.confined(s.session(first)...)...).OK(model.Done)
	steps := []model.Step{func() model.Call {
		return model.Call{Tool: "exec", Input: `text(await tools.exec_command({cmd: "echo $((6*7))"}))`}
	}}
	for _, tool := range first.Tools() {
		if name := path.Base(tool); name != "exec" && name != "wait_agent" { // that one would wait for half a minute
			steps = append(steps, func() model.Call { return model.Call{Tool: tool, Input: "{}"} })
		}
	}
	script := s.Play(steps...)
	rig.Run(t, s.confined(s.session(script)...)...).OK(model.Done)
	require.Contains(t, script.Results()[0], "42")
	asked := s.ctl("activity").OK("Bash", "spawn_agent")
	require.NotContains(t, asked, "unlisted_")
}
