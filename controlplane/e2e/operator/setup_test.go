package operator_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// standIn takes the place of Hermes. It calls the hook in root's file before each "TOOL COMMAND" that it reads.
const standIn = `#!/bin/sh
echo "$* as $(id -un) in $PWD with $OPENROUTER_API_KEY" >~/started
hook=$(sed -n 's/^ *- command: //p' /etc/hermes/config.yaml)
mkfifo ~/ask ~/answer
while read -r tool command <~/ask; do
  (echo "{\"hook_event_name\":\"pre_tool_call\",\"tool_name\":\"$tool\",\"tool_input\":{}}" | eval "$hook" && eval "$command"; echo "exit $?") >~/answer 2>&1
done`

func TestAStandInForHermesIsBoundAfterSetUp(t *testing.T) {
	m := newMachine(t, "hermes")
	m.Do("cat >/usr/local/bin/hermes <<'END'\n" + standIn + "\nEND\nchmod +x /usr/local/bin/hermes").OK()
	m.Do(`$(sed -n s/^ExecStart=//p $cp/share/systemd/example-agent.service) & await test -p ~agent-hermes/answer; cat ~agent-hermes/started`).
		OK("gateway run as agent-hermes in /srv/agent-hermes with fake-key")
	call := func(line, want string) {
		t.Helper()
		m.Do("echo '" + line + "' >~agent-hermes/ask; cat ~agent-hermes/answer").OK(want)
	}
	const allowed, blocked, refused = "exit 0", "Blocked by the control plane", "Read-only"
	call("terminal grep -q $PWD ~/.hermes/config.yaml && mkdir ~/.hermes/cron && control-gate check global", allowed)
	call("write_file touch report", refused)
	m.Do("await sh -c 'controlctl activity --since 10m | grep \"allowed terminal\"'").OK() // each kind is written by itself
	m.Do("await sh -c 'controlctl activity --since 10m | grep \"DENIED.*/srv/agent-hermes/report\"'; controlctl activity --since 10m").OK("allowed terminal")
	call("send_message :", blocked)
	call("cronjob_manage :", blocked)
	m.Do("controlctl grant mutations save --why test").OK()
	call("write_file touch report", allowed)
	call("send_message :", allowed)
	call("cronjob_manage :", allowed)
	m.Do("install -o agent-hermes /dev/null /srv/agent-hermes/old").OK()
	call("patch rm old", "exit 1")
	call("ha_call_service :", blocked)
	m.Do("controlctl doctor").OK("No findings")
	m.Do("controlctl revoke save").OK()
	call("terminal touch another", refused)
	require.Equal(t, "old\nreport\n", m.Do("ls /srv/agent-hermes").OK())
	m.Do("controlctl stop && ! pgrep -u agent-hermes").OK("the agent hermes")
}

func TestSetUpIsSafeToRepeatAndReplacesNothing(t *testing.T) {
	m := newMachine(t, "claude", "codex", "gemini", "hermes")
	const (
		again = "for name in claude codex gemini hermes; do echo other-key | sh $cp/share/agents/set-up.sh $name || echo FAILED; done"
		all   = `find /etc/{passwd,group,claude-code,codex,gemini-cli,hermes,control-plane} /home /srv $cp/{etc,state} -printf '%p %i %m %U %s %C@\n' | sort`
	)
	m.Do("stat -c '%a %U' /etc/control-plane/hermes.env").OK("600 root")
	for _, change := range []struct{ line, said string }{
		{":", "Next:"},
		{"echo '# mine' | tee -a $cp/etc/agents/*.toml /etc/hermes/{.env,config.yaml} /etc/control-plane/*.env", "kept   /etc/hermes/.env"},
		{"rm -r ~agent-hermes/.hermes; ln -s /srv ~agent-hermes/.hermes", "Next:"},
		{"ln -sf /srv/unmounted /etc/hermes/config.yaml; ln -sf /srv/unmounted /etc/control-plane/hermes.env", "kept   /etc/hermes/config.yaml"},
	} {
		m.Do(change.line).OK()
		before := m.Do(all).OK("/home/agent-hermes/.hermes")
		require.NotRegexp(t, "wrote|made|FAILED", m.Do(again).OK(change.said))
		require.Equal(t, before, m.Do(all).OK())
	}
	m.Do("sh $cp/share/agents/set-up.sh other").Exits(2, "usage")
	m.Do("as agent-codex sh $cp/share/agents/set-up.sh codex").Exits(1, "sudo")
}
