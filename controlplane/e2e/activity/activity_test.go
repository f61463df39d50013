package activity_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

func TestMain(m *testing.M) { rig.Main(m) }

// scene is an install in which only trading is closed, with a client for its server.
type scene struct {
	rig.Host
	*gateclient.Client
}

func prepare(t *testing.T) scene {
	t.Parallel()
	h := rig.Granted(t)
	h.Ctl("revoke", "trading", "--why", "the market is shut").OK()
	return scene{h, &gateclient.Client{Socket: h.Socket()}}
}

func (s scene) serve() *rig.Process { return s.Serve(s.Host.Socket()) }

func (s scene) activity(args ...string) string {
	return s.Ctl(append([]string{"activity"}, args...)...).OK()
}

func (s scene) await(pattern string, args ...string) {
	rig.Until(s.T, pattern, func() bool { return regexp.MustCompile(pattern).MatchString(s.activity(args...)) })
}

func TestTheTimelineTellsWhoAskedAndItsHintWorks(t *testing.T) {
	s := prepare(t)
	s.serve()
	hook := rig.As(t, "65534", rig.Shared().Path("bin/control-gate"), "hook", "--socket", s.Host.Socket())
	rig.Feed(t, `{"tool_name":"Write","tool_input":{"content":"a secret"}}`, hook...).OK()
	for range 50 {
		require.False(t, s.Tool("Bash").Allow)
	}
	require.False(t, s.Tool("place_order").Allow)
	s.await(`refused +50 +tool Bash \(off\)\n +refused +1 +tool place_order`, "--summary")

	story := s.activity()
	require.Regexp(t, `(?s)gate +trading OFF by \S+: the market is shut\n.*nobody +tool allowed Write\n.*root +tool DENIED +Bash \(off\)`, story)
	require.Contains(t, story, `tools = ["place_order"] and needs = ["save", "delete", "trading"]`)
	require.NotContains(t, story, "secret")
	require.Less(t, strings.Count(story, "Bash"), 25, "repeats fold")
	require.NotContains(t, s.activity("--denied"), "Write")
	require.Regexp(t, `^\{"when":"[^"]+Z","agent":"nobody","kind":"tool","what":"Write","allow":true,"cause":"granted","count":1\}\n$`, s.activity("--agent", "nobody", "--json"))
	require.Contains(t, s.activity("-n", "1"), "place_order")
	s.Ctl("activity", "--since", "2999-01-01").OK("nothing")
	s.Ctl("activity", "--summary", "--follow").Exits(2)
	rig.Run(t, rig.As(t, rig.Agent, s.Command("controlctl", "activity")...)...).Exits(1, "sudo")

	rig.Run(t, "sh", "-c", regexp.MustCompile(`to allow it: sudo (.* grant trading .*)`).FindStringSubmatch(story)[1]).OK()
	require.True(t, s.Tool("Bash").Allow)
}

func TestEachEditOfTheToolMapShowsOnce(t *testing.T) {
	s := prepare(t)
	edits := func() int { return strings.Count(s.activity(), "etc/tools.toml was changed") }
	for n, tool := range []string{"first", "second"} {
		for _, suffix := range []string{"_a", "_b"} { // two servers see each edit
			server := s.serve()
			s.Tool(tool + suffix)
			s.await(tool + suffix)
			server.Signal(unix.SIGTERM)
			server.Wait().OK()
		}
		require.Equal(t, n+1, edits())
		rig.Write(t, s.Path(layout.ToolMap), "# "+tool)
		require.Equal(t, n+2, edits())
	}
	require.Equal(t, s.activity(), s.activity("-n", "999"))
}

const hostile = "a\nb\x1b[2J\u009b\u202e\xff```<!channel>@all"

func TestNamesStayTextAndTheSummaryFitsOneScreen(t *testing.T) {
	s := prepare(t)
	r := activity.Open(layout.Root(s.Root))
	defer r.Close()
	for _, agents := range []int{1, 3, 40} {
		for n := range agents * 30 {
			r.Record(activity.Event{
				Agent: fmt.Sprint(hostile, n%agents), Kind: activity.File, What: fmt.Sprint(strings.Repeat(hostile, 9), agents, "/", n),
				Allow: n/agents%2 == 0, Count: int64(n), Line: "x\n" + hostile,
			})
		}
		s.await(fmt.Sprint(agents, "/", agents*30-1))
		s.await(fmt.Sprint(agents, "/", agents*29-1))
		require.Less(t, strings.Count(s.activity("--summary"), "\n"), 24)
	}
	for _, flag := range []string{"--json=false", "--json", "--summary"} {
		require.NotRegexp(t, `[\x00-\x09\x0b-\x1f\x7f-\x9f\x{202e}]|(?m)^b`, s.activity(flag))
	}
	var e activity.Event
	require.NoError(t, json.Unmarshal([]byte(s.activity("--json", "-n", "1")), &e))
	require.Contains(t, e.What, strings.ToValidUTF8(hostile, "\ufffd"))
}

func TestTheChatExamplePostsAStopAmongAFloodOfDenials(t *testing.T) {
	rig.NeedTool(t, "jq", "curl", "bash")
	s, posts := prepare(t), make(chan string, 999)
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var message struct{ Text string }
		body, _ := io.ReadAll(request.Body)
		_ = json.Unmarshal(body, &message)
		posts <- message.Text
	}))
	defer chat.Close()
	// The address ends as it does in a file saved with CRLF.
	example := `exec env -i PATH="$PATH" WEBHOOK=$1$'\r' bash "$2" < <(exec setpriv --pdeathsig KILL "${@:3}")`
	rig.Start(t, slices.Concat([]string{"bash", "-c", example, "bash", chat.URL, s.Path("share/examples/activity-to-chat.sh")},
		s.Command("controlctl", "activity", "--follow", "--json", "-n", "2"))...)
	var posted string
	await := func(piece string) {
		rig.Until(t, piece, func() bool {
			for len(posts) > 0 {
				post := <-posts
				require.Regexp(t, "^```\n([^`<@\\pC]+\n){1,16}```$", post)
				posted += post
			}
			return strings.Contains(posted, piece)
		})
	}
	await("the market is shut")
	r := activity.Open(layout.Root(s.Root))
	defer r.Close()
	r.Record(activity.Event{Kind: activity.Tool, What: "allowed", Allow: true})
	for n := range 200 {
		r.Record(activity.Event{Kind: activity.File, What: fmt.Sprint(hostile, n)})
	}
	s.Ctl("stop", "too many").OK()
	await("emergency ON")
	await("more: see controlctl activity")
	require.NotContains(t, posted, "allowed")
}

func TestAnUnreadableRecordIsAnError(t *testing.T) {
	s := prepare(t)
	s.activity()
	require.NoError(t, os.Mkdir(s.Path("activity/tool-denied.jsonl"), 0o700))
	rig.Write(t, s.Path("activity/tool-denied.jsonl/x"), "")
	s.Ctl("activity").Exits(1, "tool-denied.jsonl")
}

func TestAChangeThatTheLogLacksShowsOnceAndStillOnceWhenItIsLogged(t *testing.T) {
	s := prepare(t)
	follower := rig.Start(t, s.Command("controlctl", "activity", "--follow", "-n", "2")...)
	follower.Await("the market is shut")
	s.Ctl("grant", "trading", "--for", "2s", "--why", "briefly").OK()
	follower.Await("trading OFF (expired)")
	s.Type("save_execution", "OFF")
	follower.Await("save OFF by unknown")
	early := s.activity()
	s.Ctl("revoke", "delete", "--why", "the next writer").OK()
	follower.Await("the next writer")
	for _, story := range []string{early, s.activity(), s.activity("-n", "9"), follower.Said()} {
		require.Equal(t, []int{1, 1}, []int{strings.Count(story, "(expired)"), strings.Count(story, "by unknown")}, story)
	}
}

func TestATimeThatIsCopiedFromTheScreenFindsItsLine(t *testing.T) {
	s := prepare(t)
	for _, zone := range []string{"Asia/Tokyo", "America/Lima"} {
		local := func(args ...string) string {
			return rig.Run(t, append([]string{"env", "TZ=" + zone}, s.Command("controlctl", args...)...)...).OK()
		}
		shown, _, _ := strings.Cut(local("activity", "-n", "1"), " ")
		when, err := time.Parse(time.RFC3339, shown)
		require.NoError(t, err)
		require.NotEqual(t, time.UTC, when.Location())
		const withoutZone = "2006-01-02T15:04:05"
		for _, form := range []string{time.RFC3339, withoutZone, time.DateOnly} {
			require.Contains(t, local("activity", "--since", when.Format(form)), "the market is shut")
		}
		require.NotContains(t, local("activity", "--since", when.Add(time.Second).Format(withoutZone)), "the market is shut")
		logged := when.UTC().Format(withoutZone)
		require.Contains(t, local("audit", "show", "--since", logged, "--until", logged), "the market is shut")
	}
}
