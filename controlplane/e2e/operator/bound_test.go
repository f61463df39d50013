package operator_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// machine is root's shell on a host with a fresh install, and with users, processes and a network of its own.
type machine struct {
	*rig.Shell
	t *testing.T
}

func newMachine(t *testing.T, clients ...string) machine {
	t.Parallel()
	rig.NeedTool(t, "useradd", "pgrep")
	m := machine{rig.StartShell(t, rig.Alone(t, "unshare", "--net", "bash")...), t}
	m.Do(`cd ` + rig.TempDir(t) + ` && mkdir upper work && mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work none /etc &&
		(for folder in /opt /home /srv /root /run /var/log /var/spool /var/lib /usr/local/bin; do mount -t tmpfs -o mode=755 none $folder || exit; done)`).OK()
	m.Do(`rm -rf /etc/{claude-code,codex,gemini-cli,hermes,control-plane}; printf 'SYS_UID_MIN 5300\nSYS_UID_MAX 5399\n' >>/etc/login.defs
		cp=/opt/control-plane; PATH=$cp/bin:/usr/local/bin:/usr/sbin:/usr/bin:/bin; sudo() { "$@"; }
		as() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }
		await() { until "$@" >/dev/null; do sleep 0.02; done; }
		` + rig.Shared().Script() + ` && controlctl resume --why test && controlctl grant global --why test`).OK()
	for _, client := range clients {
		m.Do("echo fake-key | sh $cp/share/agents/set-up.sh " + client).OK()
	}
	return m
}

// fault is some damage with its finding. Without an undo, doctor's own fix must mend it.
type fault struct{ damage, finding, undo string }

func (m machine) requireFound(doctor string, faults ...fault) {
	m.t.Helper()
	m.Do(doctor).OK("No findings")
	for _, f := range faults {
		m.Do(f.damage).OK()
		if f.finding != "" {
			report := m.Do(doctor).Exits(1)
			found := regexp.MustCompile(`FAIL .*` + regexp.QuoteMeta(f.finding) + `.*\n +fix: (.*)`).FindStringSubmatch(report)
			require.NotNil(m.t, found, "%s\n%s", f.damage, report)
			if f.undo == "" {
				f.undo = found[1]
			}
			m.Do(f.undo).OK()
		}
		m.Do(doctor + " # after " + f.finding).OK("No findings")
	}
}

func TestDoctorFindsWhatWouldStartTheAgentsUserOutsideRun(t *testing.T) {
	m := newMachine(t, "codex")
	m.Do("mkdir -p /var/spool/cron/{crontabs,atjobs} /var/lib/systemd/linger /etc/cron.d").OK()
	m.requireFound("controlctl doctor",
		fault{damage: `touch /var/spool/cron/{crontabs/other,atjobs/a0} /var/lib/systemd/linger/other
			printf '#1 * * * * agent-codex x\n1 * * * * root agent-codex\n@daily root a b c agent-codex\n' >/etc/cron.d/fine`},
		fault{damage: "usermod -s /bin/sh agent-codex", finding: "agent-codex has a login shell"},
		fault{damage: "usermod -s '' agent-codex", finding: "agent-codex has a login shell"},
		fault{damage: "groupadd -f wheel; usermod -aG wheel agent-codex", finding: "agent-codex is in the group wheel"},
		fault{damage: "touch /var/spool/cron/crontabs/agent-codex", finding: "has a crontab"},
		fault{damage: "touch /var/spool/cron/agent-codex", finding: "has a crontab"},
		fault{damage: `printf 'A=b\n*/5 * * * *\tagent-codex x\n' >/etc/crontab`, finding: "/etc/crontab line 2 starts a job"},
		fault{damage: "echo ' @reboot agent-codex x' >'/etc/cron.d/my job'", finding: "my job line 1 starts a job"},
		fault{damage: "install -o agent-codex /dev/null /var/spool/cron/atjobs/a1", finding: "has an at job"},
		fault{"touch /var/lib/systemd/linger/agent-codex", "lingering", "rm /var/lib/systemd/linger/agent-codex"},
		fault{"mkfifo /etc/cron.d/odd", "cannot check: /etc/cron.d/odd", "rm /etc/cron.d/odd"},
	)
}

func TestDoctorFindsAProcessOutsideRunWhateverItIsCalled(t *testing.T) {
	m := newMachine(t, "codex")
	const outside = "agent-codex has a process outside run"
	m.Do("cp /bin/sleep /srv/gate-supervisor; cp /bin/sleep /srv/control-gate").OK()
	m.requireFound("controlctl doctor",
		fault{damage: "control-gate run --profile codex -- sh -c 'setsid sleep 601 & sleep 602' & await pgrep -fx 'sleep 602'"},
		fault{damage: "as agent-codex sleep 603 & await pgrep -fx 'sleep 603'", finding: outside},
		fault{damage: "setpriv --ruid agent-codex sleep 604 & await pgrep -fx 'sleep 604'", finding: outside},
		fault{damage: `unshare -pf sh -c 'setpriv --reuid agent-codex sleep 605 & exec /srv/gate-supervisor 600' & await pgrep -fx 'sleep 605'`, finding: outside},
		fault{damage: `unshare -pf setpriv --reuid agent-codex /srv/control-gate 606 & await pgrep -fx '/srv/control-gate 606'`, finding: outside},
		// An upgrade replaces the program under the run.
		fault{damage: `cp -a $cp /srv/old; echo >>/srv/old/bin/control-gate; /srv/old/bin/control-gate run --profile codex -- sleep 607 & await pgrep -fx 'sleep 607'`},
	)
	m.Do("unshare -pf controlctl doctor").Exits(1, "cannot tell which processes agent-codex has")
}

func TestDoctorKnowsEachKindOfRunAndWhenTheHookNeedsTheServer(t *testing.T) {
	m := newMachine(t, "codex")
	m.Do("useradd --system --user-group --shell /bin/sh plain; controlctl doctor").OK("No findings")
	const doctor, serve = "controlctl doctor --agent-user plain", "control-gate serve & await control-gate check global"
	m.Do(doctor).Exits(1, "no verdict", "systemctl restart", "Findings: 1.")
	m.Do(serve).OK()
	const asking = " run --socket /run/control-plane/gate.sock -- sleep "
	m.requireFound(doctor,
		fault{damage: "as plain sleep 601 & await pgrep -fx 'sleep 601'", finding: "plain has a process outside run"},
		fault{damage: "cp $cp/bin/control-gate /srv/copy; unshare -pf setpriv --reuid plain --regid plain --clear-groups /srv/copy" + asking + "602 & await pgrep -fx 'sleep 602'"},
		fault{damage: "as plain control-gate" + asking + "603 & await pgrep -fx 'sleep 603'"},
		fault{"as agent-codex control-gate" + asking + "604 & await pgrep -fx 'sleep 604'", "agent-codex has a process outside run", "kill $(pgrep -fx 'sleep 604'); wait $!; :"},
		fault{damage: "control-gate run --user plain -- sleep 605 & await pgrep -fx 'sleep 605'", finding: "runs unconfined as plain"},
		fault{damage: `controlctl resume --why test; controlctl grant global --why test
			control-gate run --profile codex --on-close 'sleep 607' -- sleep 606 & await pgrep -fx 'sleep 606'; controlctl revoke global; await pgrep -fx 'sleep 607'`},
	)
}

func TestDoctorFindsAManagedFileThatDoesNotHold(t *testing.T) {
	t.Parallel()
	const notOurs, off, flawed = "does not run this install's control-gate hook", "lets hooks be off", "does not hold"
	edit := func(script, finding string) fault {
		return fault{damage: "sed -i '" + script + "' $file", finding: finding}
	}
	for client, c := range map[string]struct {
		file   string
		faults []fault
	}{
		"claude": {"/etc/claude-code/managed-settings.json", []fault{
			edit(`s/"\*"/"Bash"/`, notOurs), edit("s/PreToolUse/pretooluse/", notOurs), edit(`s/"timeout"/"async": true, &/`, notOurs),
			edit(`s/"timeout"/"if": "Bash(rm *)", &/`, notOurs), edit(`/disableAll/s/false/true/`, off), edit(`s/"block"/"allow"/`, flawed),
			edit(`/args/d; s,control-gate",control-gate hook",`, "CLAUDE_CODE_SHELL_PREFIX"),
			{`printf 'user = "agent-claude"\n[files]\nhidden = ["/etc/claude-code"]\n' >$cp/etc/agents/x.toml; chmod 600 $cp/etc/agents/x.toml`, "which its profile hides", "rm $cp/etc/agents/x.toml"},
		}},
		"codex": {"/etc/codex/requirements.toml", []fault{
			edit(`s/"\*"/"Bash"/`, notOurs), edit("/^hooks = /d", off), edit("/^onFailure/d", flawed),
			{"chown agent-codex ~agent-codex/.codex", "by writing /home/agent-codex/.codex/.env", "chown root ~agent-codex/.codex"},
		}},
		"gemini": {"/etc/gemini-cli/settings.json", []fault{
			edit(`1a // "a" comment`, ""), edit("s/true/false/", off), edit(`s/true/true, "disabled": ["control-plane"]/`, flawed), edit("s/10000/10/", "milliseconds"),
			{`own=~agent-gemini/.gemini/settings.json; sed -i '1a "hooksConfig": {"disabled": ["control-plane"]},' $own`, "switches our hook off", "sed -i 2d $own"},
			{"rm ~agent-gemini/.bashrc", "by writing /home/agent-gemini/.bashrc", "touch ~agent-gemini/.bashrc"},
			{"chmod -t ~agent-gemini", "could switch our hook off", "chmod +t ~agent-gemini"},
		}},
		"hermes": {"/etc/hermes/config.yaml", []fault{
			edit(`s/timeout: 10/matcher: "*"/`, notOurs), edit("/^hooks_auto/d", off), edit("/  fail_closed/d", flawed),
			{damage: "rm /etc/hermes/.env", finding: "/etc/hermes/.env is missing"},
			{damage: "chmod 600 /etc/hermes/.env", finding: "cannot read /etc/hermes/.env"},
			{damage: "printf HERMES_SAFE_MODE=1 >>/etc/hermes/.env", finding: "does not pin"},
			{damage: "echo '# HERMES_SAFE_MODE=0' >/etc/hermes/.env", finding: "does not pin"},
			{damage: "echo HERMES_MANAGED_DIR=/tmp >~agent-hermes/.hermes/.env", finding: "switches our hook off"},
		}},
	} {
		t.Run(client, func(t *testing.T) {
			m := newMachine(t, client)
			m.Do("file=" + c.file + "; controlctl doctor").OK("ok    " + c.file)
			m.requireFound("controlctl doctor", append(c.faults,
				edit(`1s/^/\xef\xbb\xbf/; s/$/\r/`, ""),
				edit(`s/|| exit 2/|| true/; s/"hook"]/"check"]/`, notOurs), edit("s,/opt/control-plane,/opt/elsewhere,", notOurs),
				fault{damage: "echo '{ ]' >>$file", finding: "is broken"},
				edit(`s/hook ||/hook --socket x;true ||/; s/"hook"]/"check"]/`, notOurs),
				fault{damage: "as agent-" + client + " ln -s $cp/bin /srv/agent-" + client + "/bin; sed -i s,$cp,/srv/agent-" + client + ", $file", finding: "replace its program"},
				fault{damage: "rm $file", finding: c.file + " is missing"},
				fault{damage: "chmod 600 $file", finding: "cannot read " + c.file},
				fault{damage: "chmod 666 $file", finding: "not only root can change"},
				fault{damage: "chown agent-" + client + " ${file%/*}", finding: "not only root can change"},
			)...)
		})
	}
}

func TestDoctorKnowsAClientByItsFileACommandOrItsFolder(t *testing.T) {
	m := newMachine(t)
	const profile = `useradd -rmU -s /bin/false own 2>/dev/null; umask 77; printf 'user = "own"\ncommand = [%s]\n' >$cp/etc/agents/own.toml `
	m.requireFound("controlctl doctor",
		fault{"mkdir /etc/codex; touch /etc/codex/requirements.toml", "requirements.toml does not run", "rm -r /etc/codex"},
		fault{"install -D $cp/share/examples/codex-requirements.toml /etc/codex/requirements.toml", "no verdict", "rm -r /etc/codex"},
		fault{damage: profile + `'"trade", "--model", "gemini"'`},
		fault{damage: profile + `'"env", "/usr/bin/gemini"'`, finding: "/etc/gemini-cli/settings.json is missing"},
		fault{damage: "mkdir ~own/.claude", finding: "/etc/claude-code/managed-settings.json is missing"},
	)
}

func TestDoctorNamesTheToolsThatTheOperatorsMapLacks(t *testing.T) {
	h := rig.Install(t)
	require.NotContains(t, h.Ctl("doctor").OK(), "lacks")
	rig.Run(t, "sed", "-i", `s/"apply_patch"/"mine"/; s/"grep_search",//; s/"tracker_[a-z_]*"/"tracker_*"/g`, h.Path("etc/tools.toml")).OK()
	h.Ctl("doctor").OK("note  etc/tools.toml lacks", "tools.toml: apply_patch, grep_search\n")
}
