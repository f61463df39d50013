package enforce_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
)

func callOf(tool string) string {
	return `{"hook_event_name": "pre_tool_call", "tool_name": "` + tool + `", "tool_input": {"path": "Grüße \ud800"}, "session_id": "s", "extra": {}}`
}

func (s served) hook(input string, args ...string) rig.Result {
	return rig.Feed(s.T, input, s.asAgent("hook", args...)...)
}

func requireAllowed(t *testing.T, result rig.Result) {
	t.Helper()
	require.Empty(t, result.OK()+result.Err)
}

func requireBlocked(t *testing.T, result rig.Result, pieces ...string) {
	t.Helper()
	var reply struct{ Action, Message, Decision, Reason string }
	require.NoError(t, json.Unmarshal([]byte(result.Exits(2, pieces...)), &reply))
	require.Equal(t, []string{"block", "block", reply.Message}, []string{reply.Action, reply.Decision, reply.Reason})
	require.Equal(t, reply.Message+"\n", result.Err)
	require.NotRegexp(t, `[[:cntrl:]]`, reply.Message)
}

func TestEveryBuiltInToolNeedsTheGatesOfItsKind(t *testing.T) {
	s := serve(t)
	kinds := map[string]string{}
	for line := range strings.Lines(rig.Read(t, "testdata/builtin-tools.txt")) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] != "#" {
			kinds[fields[1]] = fields[2]
		}
	}
	require.Greater(t, len(kinds), 150)
	client := gateclient.Client{Socket: s.Socket()}
	for _, step := range []struct{ command, allowed string }{
		{"refresh", "read write remove shell"}, {"revoke trading", "read write remove"}, {"revoke delete", "read write"},
		{"revoke mutations", "read"}, {"stop", ""},
	} {
		s.Ctl(strings.Fields(step.command)...).OK()
		for tool, kind := range kinds {
			require.Equal(t, strings.Contains(step.allowed, kind), client.Tool(tool).Allow, "%s after %s", tool, step.command)
		}
	}
}

func TestADenialNamesTheLineToRelaxOrToAdd(t *testing.T) {
	s := serve(t)
	requireAllowed(t, s.hook(callOf("terminal")))
	s.Ctl("revoke", "trading").OK()
	denial := s.hook(callOf("terminal"))
	requireBlocked(t, denial, "trading is closed")
	line := regexp.MustCompile(`etc/tools.toml line (\d+)`).FindStringSubmatch(denial.Err)[1]
	rig.Run(t, "sed", "-i", line+`s/, "trading"//`, s.Path("etc/tools.toml")).OK()
	requireAllowed(t, s.hook(callOf("terminal")))

	requireBlocked(t, s.hook(callOf("mcp__files__read")), `tools = ["mcp__files__read"]`)
	rig.Run(t, "sed", "-i", `/^## MCP/,$s/^# //`, s.Path("etc/tools.toml")).OK()
	requireAllowed(t, s.hook(callOf("mcp__files__read")))
	requireAllowed(t, s.hook(callOf("mcp__my_broker__get_quote")))
	requireBlocked(t, s.hook(callOf("mcp__my-broker__sell")), "trading is closed")
}

func TestThePastedHintForAnUnlistedToolLetsNoOrderThrough(t *testing.T) {
	s := serve(t)
	hint := regexp.MustCompile(`(tools = \[.*?\]) and (needs = \[.*?\])`).FindStringSubmatch(s.hook(callOf("place_order")).Err)
	rig.Write(t, s.Path("etc/tools.toml"), "[[rule]]\n"+hint[1]+"\n"+hint[2])
	for _, gate := range rig.AllGates {
		requireAllowed(t, s.hook(callOf("place_order")))
		s.Ctl("revoke", gate).OK()
		requireBlocked(t, s.hook(callOf("place_order")), "is closed")
		s.GrantAll()
	}
}

func TestEveryToolNeedsGlobalAndABadMapDeniesThemAll(t *testing.T) {
	s := serve(t)
	toolMap, good := s.Path("etc/tools.toml"), "[[rule]]\ntools = ['*']\nneeds = ['mutations']\n"
	rig.Write(t, toolMap, good)
	requireAllowed(t, s.hook(callOf("Read")))
	rig.Write(t, toolMap, good+"[[rule]]\ntools = ['x']\nneds = ['save']\n")
	requireBlocked(t, s.hook(callOf("Read")), "line 6", "neds")
	rig.Write(t, toolMap, good+strings.Repeat("#", 256<<10))
	requireBlocked(t, s.hook(callOf("Read")), "more than")
	rig.Write(t, toolMap, good)
	require.NoError(t, os.Chmod(toolMap, 0o666))
	requireBlocked(t, s.hook(callOf("Read")), "untrusted")
	require.NoError(t, os.Chmod(toolMap, 0o644))
	requireAllowed(t, s.hook(callOf("Read")))
	s.Ctl("revoke", "global").OK()
	requireBlocked(t, s.hook(callOf("Read")), "global is closed")
}

func TestEveryFaultOfTheHookBlocks(t *testing.T) {
	s := serve(t)
	good := callOf("Read")
	sized := func(size int) string { return good + strings.Repeat(" ", size-len(good)) }
	for _, input := range []string{good, strings.Replace(good, "pre_tool_call", "BeforeTool", 1), "\ufeff" + good + "\r\n", `{"tool_name":"Read","tool_input":null}`, sized(64 << 20)} {
		requireAllowed(t, s.hook(input))
	}
	for _, input := range []string{
		"", "null", "[]", "{}", good[:len(good)-1], good + good, sized(64<<20 + 1), `{"tool_name":7}`, `{"TOOL_NAME":"Read"}`, `{"tool_name":"Read",}`, `{"tool_name":"Read"]`, `{"tool_name":"Read" "a":1}`, `{"tool_name":null}`,
		`{"tool_name":["Read"]}`, `{"tool_name":"Read","tool_input":"x"}`, `{"tool_name":"nothing","tool_name":"Read"}`,
		`{"tool_name":"nothing","Tool_Name":"Read"}`, `{"tool_input":{"tool_name":"Read"}}`, callOf(`Read\ntool nothing`), callOf(`Read `),
		callOf(`\u001b[2J`), callOf(strings.Repeat("R", 5000)), strings.Replace(good, "pre_", "post_", 1),
		`{"tool_name":"Read","tool_input":` + strings.Repeat(`{"a":`, 100_000),
	} {
		requireBlocked(t, s.hook(input))
	}
	for _, usage := range [][]string{{"--help"}, {"--version"}, {"--nonsense"}, {"extra"}, {"--wait"}, {"--socket"}} {
		requireBlocked(t, s.hook(good, usage...), "usage")
	}
	requireBlocked(t, rig.Feed(t, good, rig.Shared().Path("bin/control-gate"), "--help", "hook"))
	requireBlocked(t, rig.Feed(t, good, s.Command("control-gate", "hook", "--socket", fakeServer(t, "yes\n"))...), "broken reply")
	s.server.Freeze()
	requireBlocked(t, s.hook(good), "timeout")
	s.kill()
	requireBlocked(t, s.hook(good), "no_answer")
}

func TestAHookThatIsStuckSignalledOrUnheardStillBlocks(t *testing.T) {
	s := serve(t)
	stuck := func() *rig.Process {
		input, feed, err := os.Pipe()
		require.NoError(t, err)
		argv := s.asAgent("hook")
		command := exec.Command(argv[0], argv[1:]...)
		command.Stdin = input
		hook := rig.StartCommand(t, command)
		require.NoError(t, input.Close())
		_, err = feed.Write(make([]byte, 1<<20)) // returns once the hook is reading
		require.NoError(t, err)
		t.Cleanup(func() { _ = feed.Close() })
		return hook
	}
	waiting, signalled := stuck(), stuck()
	time.Sleep(2 * time.Second) // it minds signals only once it is taking long
	signalled.Signal(unix.SIGTERM)
	requireBlocked(t, signalled.Wait(), "signal")
	requireBlocked(t, waiting.Wait(), "in time")

	unread, brokenPipe, err := os.Pipe()
	require.NoError(t, errors.Join(err, unread.Close()))
	command := exec.Command(rig.Shared().Path("bin/control-gate"), "hook")
	command.Stdout, command.Stderr = brokenPipe, brokenPipe
	rig.StartCommand(t, command).Wait().Exits(2)
}

func TestTheShippedConfigurationsBlockEvenIfTheHookIsGone(t *testing.T) {
	s := serve(t)
	var hermes struct {
		Hooks map[string][]struct {
			Command, Matcher string
			FailClosed       bool `yaml:"fail_closed"`
		}
		AutoAccept bool `yaml:"hooks_auto_accept"`
	}
	require.NoError(t, yaml.Unmarshal([]byte(rig.Read(t, s.Path("share/examples/hermes-config.yaml"))), &hermes))
	forHermes := hermes.Hooks["pre_tool_call"][0]
	require.True(t, forHermes.FailClosed && hermes.AutoAccept && forHermes.Matcher == "")
	// A client gives a command without args to a shell.
	shipped := func(file, event string, unmarshal func([]byte, any) error) []string {
		var settings struct {
			Hooks map[string][]struct {
				Matcher string
				Hooks   []struct {
					Command string
					Args    []string
				}
			}
		}
		require.NoError(t, unmarshal([]byte(rig.Read(t, s.Path("share/examples/"+file))), &settings))
		require.Equal(t, "*", settings.Hooks[event][0].Matcher)
		hook := settings.Hooks[event][0].Hooks[0]
		if hook.Args == nil {
			return []string{"sh", "-c", hook.Command}
		}
		return append([]string{hook.Command}, hook.Args...)
	}

	s.Ctl("revoke", "save").OK()
	asInstalled := fmt.Sprintf("mount -t tmpfs none /opt; mount -t tmpfs none /run; ln -s %s /opt/control-plane; ln -s %s /run/control-plane",
		s.Root, filepath.Dir(s.Socket()))
	for _, client := range []struct {
		command            []string
		event, read, write string
	}{
		{[]string{"sh", "-c", "exec " + forHermes.Command}, "pre_tool_call", "read_file", "write_file"},
		{shipped("claude-code-settings.json", "PreToolUse", json.Unmarshal), "PreToolUse", "Read", "Write"},
		{shipped("codex-requirements.toml", "PreToolUse", toml.Unmarshal), "PreToolUse", "view_image", "apply_patch"},
		{shipped("gemini-settings.json", "BeforeTool", json.Unmarshal), "BeforeTool", "read_file", "write_file"},
	} {
		call := func(setUp, tool string) rig.Result {
			input := strings.Replace(callOf(tool), "pre_tool_call", client.event, 1) + "\n"
			return rig.Feed(t, input, rig.Inside(t, setUp, rig.As(t, rig.Agent, client.command...)...)...)
		}
		requireAllowed(t, call(asInstalled, client.read))
		requireBlocked(t, call(asInstalled, client.write), "save is closed")
		if client.read != "Read" {
			call("mount -t tmpfs none /opt", client.read).Exits(2)
			continue
		}
		// Claude Code blocks by itself if the program is gone. An older one knows no args.
		client.command = []string{"sh", "-c", client.command[0]}
		call(asInstalled, client.read).Exits(2)
	}
}
