package enforce_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// operator is a person at a terminal, in a root shell.
type operator struct {
	*rig.Process
	t    *testing.T
	keys io.Writer
}

func atTerminal(t *testing.T, shellLine string) operator {
	rig.NeedTool(t, "script")
	command := exec.Command("script", "-qefc", shellLine, "/dev/null")
	command.Env = append(os.Environ(), "SHELL=/bin/sh")
	keys, err := command.StdinPipe()
	require.NoError(t, err)
	return operator{rig.StartCommand(t, command), t, keys}
}

func (o operator) types(keys string) {
	_, err := io.WriteString(o.keys, keys)
	require.NoError(o.t, err)
}

func scriptFile(t *testing.T, content string) string {
	path := filepath.Join(rig.TempDir(t), "script")
	rig.Write(t, path, content)
	return path
}

func TestAnInteractiveProgramWorks(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		program := scriptFile(t, `trap 'count=$((count+1)); echo interrupted' INT
			echo "size $(stty size </dev/tty)"; read -r name; echo "hello $name"
			until read -r word && [ "$word" = bye ]; do :; done; echo "count $count"; exit 5`)
		o := atTerminal(t, `stty rows 31 cols 97; modes=$(stty -g); `+strings.Join(run(s, "sh", program), " ")+
			`; code=$?; [ "$modes" = "$(stty -g)" ] && echo restored; exit $code`)
		o.Await("size 31 97")
		o.types("queen\r")
		o.Await("hello queen")
		o.types("\x03")
		o.Await("interrupted")
		o.types("bye\r")
		o.Wait().Exits(5, "count 1\r", "restored")
	})
}

func TestTheAgentNeverHoldsTheOperatorsTerminal(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		program := scriptFile(t, `echo "inner $(tty) $(tty <&1) $(tty <&2)"; stty raw; echo started; sleep 600`)
		o := atTerminal(t, `echo "outer $(tty)."; modes=$(stty -g); `+strings.Join(run(s, "sh", program), " ")+
			`; code=$?; [ "$modes" = "$(stty -g)" ] && echo restored; exit $code`)
		o.Await("started")
		outer := regexp.MustCompile(`outer (/dev/pts/\d+)`).FindStringSubmatch(o.Said())[1]
		require.Regexp(t, `inner /dev/pts/\d+`, o.Said())
		require.NotRegexp(t, `inner.*`+outer+`\s`, o.Said())
		s.Ctl("stop").OK()
		o.Wait().Exits(77, "\x1b[?25h", "the emergency stop is on\r\n", "restored")
	})
}

func TestAPromptWorksBehindAPipeAndAfterFg(t *testing.T) {
	s := serve(t)
	prompt := strings.Join(onHost(s, "sh", scriptFile(t, `echo asking; read -r name </dev/tty; echo "hello $name"`)), " ")
	for _, line := range []string{"echo | " + prompt, "set -m; " + prompt + " & sleep 0.5; fg"} {
		o := atTerminal(t, line)
		o.Await("asking")
		o.types("queen\r")
		o.Wait().OK("hello queen")
	}
}
