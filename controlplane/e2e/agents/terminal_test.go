package agents_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/model"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// TestEachClientWorksAtATerminal starts the profile's own command, and answers each question as a new operator would.
func TestEachClientWorksAtATerminal(t *testing.T) {
	forEachClient(t, func(s *scene) {
		rig.NeedTool(s.t, "tmux")
		socket := filepath.Join(rig.TempDir(s.t), "tmux")
		tmux := func(args ...string) string {
			return rig.Run(s.t, append([]string{"tmux", "-S", socket, "-f", "/dev/null"}, args...)...).OK()
		}
		run := s.command("TERM=tmux-256color", "LANG=C.UTF-8", bin+"control-gate", "run", "--profile", s.name)
		tmux("new-session", "-d", "-x", "150", "-y", "50", strings.Join(run, " ")+"; echo exit $?; sleep 600")
		defer tmux("kill-server")

		script, screen := s.Play(s.say("touch $HOME/typed")), ""
		look := func(done string) {
			var answered string
			var again time.Time
			for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(300 * time.Millisecond) {
				require.True(s.t, time.Now().Before(deadline), screen)
				last := screen
				if screen = tmux("capture-pane", "-p"); regexp.MustCompile(done).MatchString(screen) {
					return
				} else if screen != last {
					continue // still drawing
				} else if screen == answered && time.Now().Before(again) {
					continue // a busy client has yet to read the key, and a second one would answer its next question
				}
				answered, again = screen, time.Now().Add(5*time.Second)
				switch {
				case regexp.MustCompile(`❯ (\d\. )?No.*\n.*Yes`).MatchString(screen):
					tmux("send-keys", "Down")
				case regexp.MustCompile(`❯ (\d\. )?No`).MatchString(screen):
					tmux("send-keys", "Up")
				case regexp.MustCompile(`(?i)text style|enter to (continue|confirm)|do you (want|trust)|allow execution|trust this|[❯›>].` + script.Prompt).MatchString(screen):
					tmux("send-keys", "Enter")
				}
			}
		}
		look(`for shortcuts|Type your message|Ask Codex|shift\+tab to cycle`)
		tmux("send-keys", script.Prompt)
		look(model.Done)
		require.FileExists(s.t, s.path("/home/agent-"+s.name+"/typed"), "%s\n%s", script.Results(), screen)
		s.ctl("stop").OK()
		look("(?s)the emergency stop is on.*exit 77")
	})
}
