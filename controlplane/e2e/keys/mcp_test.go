package keys

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const (
	mcpBroker = `[[mcp]]
name = "broker"
command = ["/usr/bin/node", "$KEYS/broker.js"]
user = "4343"
env_file = "$KEYS/env"
needs = ["trading"]
free = ["get_*"]
`
	mcpCancelling = mcpBroker + `on_close = [{ tool = "cancel_all", arguments = { say = "now" } }]` + "\n"
)

// session connects as control-gate mcp does.
func (s *scene) session() wire {
	rig.NeedTool(s.T, "/usr/bin/node")
	return s.wrap(net.Dial("unix", s.agent()+"/root/run/control-plane/mcp/broker.sock"))
}

func request(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", id, method, params)
}

func toolCall(id int, tool, arguments string) string {
	return request(id, "tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments))
}

func (w wire) call(id int, tool, arguments string) string {
	w.t.Helper()
	return w.send(toolCall(id, tool, arguments)).until(fmt.Sprintf(`"id":%d,`, id))
}

func (s *scene) toolBook() string { return rig.Read(s.T, s.keys+"/book") }

// servers are the MCP servers and their children.
func (s *scene) servers() []string {
	return processes(func(line string) bool { return strings.Contains(line, s.keys+"/") })
}

func TestNoMessageMakesTheServerRunAnotherTool(t *testing.T) {
	s := start(t, mcpBroker)
	tools, sell := s.session(), strings.TrimSpace(toolCall(1, "sell", "{}"))
	for _, line := range []string{
		"[" + sell + "]\n", sell + "\n", request(1, "resources/read", "{}"), request(1, "Tools/Call", `{"name":"sell"}`),
		request(1, "tools/call", `{"name":"get_account","name":"sell"}`), request(1, "tools/call", `{"name":"get_account","n\u0061me":"sell"}`),
		request(1, "tools/call", `{"name":"get_account","Name":"sell"}`), request(1, "tools/call", `{"name":"\u0073ell"}`),
		request(1, "tools/call", `{"name":"get_account","inputResponses":{"a":{"action":"accept"}}}`),
		strings.Replace(sell, `"method"`, `"method":"ping","method"`, 1) + "\n", strings.Replace(sell, `"id":1,`, "", 1) + "\n",
	} {
		assert.Contains(t, tools.send(line).until("jsonrpc"), "Blocked by the control plane", line)
	}
	tools.send("\r\n" + request(2, "ping", "{\"a\":\r"+sell+"\r}")).until(`"id":2,"result"`) // to readline, \r ends a line
	assert.Contains(t, tools.call(3, "get_account", "{}"), "took")
	s.grant()
	assert.Contains(t, tools.call(4, "buy", "{}"), "took")
	assert.Equal(t, "get_account\nbuy\n", s.toolBook())
	s.awaitRecord("broker sell") // refusals are written apart from orders, and may come later
	assert.Regexp(t, `"kind":"mcp","what":"broker sell","allow":false`, s.awaitRecord("broker buy"))
}

func TestAReplyCannotSteerTheServer(t *testing.T) {
	s := start(t, mcpBroker)
	tools := s.session()
	reply := func(id string) { tools.send(`{"jsonrpc":"2.0","id":"` + id + `","result":{"roots":["steer"]}}` + "\n") }
	reply("roots/list")
	for n, method := range []string{"roots/list", "ping", "elicitation/create", "sampling/createMessage"} {
		if n == 3 {
			s.grant()
		}
		tools.call(n, "get_account", `{"ask":"`+method+`"}`)
		reply(method)
		rig.Until(t, "the reply", func() bool { return strings.Contains(s.toolBook(), "reply "+method) })
	}
	assert.Regexp(t, `^get_account\nreply roots/list {"roots":\[\]}\nget_account\nreply ping {}\n`+
		`get_account\nreply elicitation/create .*trading is closed.*\nget_account\nreply sampling/createMessage .*steer.*\n$`, s.toolBook())
}

func TestAKeyThatTheServerEchoesIsHidden(t *testing.T) {
	s := start(t, mcpBroker)
	first := s.session().send(toolCall(1, "get_trouble", "{}")).until("{")
	assert.Contains(t, first, `"cannot get /quote?key=`+hidden+` for `+s.keys+`/book"`)
	s.awaitRecord("(key hidden)")
	s.Ctl("activity", "--summary").OK("did 2 (", "(key hidden)") // its start and the call
}

func TestAServerStartsCleanAndEndsWithItsClientOrAStop(t *testing.T) {
	rig.NeedTool(t, "/usr/bin/node")
	s := start(t, mcpBroker)
	said := s.shell("echo '" + toolCall(1, "get_self", `{"fork":"`+s.keys+`/child"}`) + "' | control-gate mcp broker; echo $?")
	assert.Equal(t, `{"jsonrpc":"2.0","id":1,"result":{"cwd":"/","uid":4343,"env":"BOOK,BROKER_KEY,HOME,LOGNAME,PATH,USER"}}`+"\n0", said)
	assert.NotContains(t, s.run.Said(), secret)
	assert.Contains(t, s.shell("control-gate mcp other"), `cannot reach the MCP server "other"`)
	hook := func(tool string) rig.Result {
		return s.run.Do(`echo '{"hook_event_name":"PreToolUse","tool_name":"` + tool + `"}' | control-gate hook`)
	}
	hook("mcp__broker__place_order").OK()
	hook("mcp__other__place_order").Exits(2)
	rig.Until(t, "the server's end", func() bool { return s.servers() == nil })

	s.session().call(1, "get_account", `{"fork":"`+s.keys+`/child"}`)
	rig.Until(t, "the server and its child", func() bool { return len(s.servers()) >= 2 }) // during an exec there is no command line
	assert.NotContains(t, s.shell("cat /proc/*/environ"), secret)
	s.Ctl("stop").OK()
	assert.Empty(t, s.servers())
	s.run.Wait()
	assert.NotContains(t, s.awaitRecord("get_account"), "has ended")
}

func TestAServerThatEndsByItselfIsRecorded(t *testing.T) {
	s := start(t, strings.Replace(mcpBroker, `"/usr/bin/node", "$KEYS/broker.js"`, `"/bin/false"`, 1))
	s.session().rest()
	assert.Regexp(t, `"what":"broker the server has ended[^"]*","allow":false,"cause":"failed"`, s.awaitRecord("has ended"))
}

func TestACallInFlightEndsBeforeOnClose(t *testing.T) {
	s := start(t, mcpCancelling).grant()
	tools := s.session()
	tools.send(toolCall(1, "place_order", `{"after":1500}`)).until("working")
	assert.Contains(t, tools.send(request(1, "ping", "{}")).until(`"id":1`), "an id of its own")
	require.NoError(t, tools.Close())
	s.revoke()
	s.awaitRecord("broker on_close cancel_all")
	assert.Equal(t, "place_order\ncancel_all now\n", s.toolBook())
}

func TestACallThatOutlastsAClosingIsKilledWithItsServer(t *testing.T) {
	for name, c := range map[string]struct{ arguments, next, answer, book string }{
		"slow": {`"after":600000`, "", "working", ""}, "task": {`"task":true`, "", "taskId", "place_order\n"},
		"cancelled": {`"after":600000`, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}` + "\n", "Request cancelled", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, mcpCancelling).grant()
			busy, idle := s.session(), s.session()
			busy.send(toolCall(1, "place_order", `{"fork":"`+s.keys+`/child",`+c.arguments+`}`)).send(c.next).until(c.answer)
			began := time.Now()
			s.revoke()
			busy.rest()
			assert.GreaterOrEqual(t, time.Since(began), 5*time.Second)
			assert.Contains(t, s.awaitRecord("on_close cancel_all"), "broker place_order (outcome unknown)")
			assert.Contains(t, idle.call(1, "get_account", "{}"), "took")
			assert.Equal(t, c.book+"cancel_all now\nget_account\n", s.toolBook())
			rig.Until(t, "one server alone", func() bool { return len(s.servers()) == 1 })
		})
	}
}

func TestAStopKillsTheServerAndCancelsThroughANewOne(t *testing.T) {
	s := start(t, mcpCancelling).grant()
	s.session().send(toolCall(1, "place_order", `{"after":600000}`)).until("working")
	s.Ctl("stop").OK()
	s.run.Wait().Exits(77)
	assert.Equal(t, "cancel_all now\n", s.toolBook())
	assert.Contains(t, s.awaitRecord("on_close cancel_all"), "broker place_order (outcome unknown)")
	assert.Empty(t, s.servers())
}

func TestOnCloseOutlastsASignalToTheWholeService(t *testing.T) {
	s := start(t, mcpCancelling).grant()
	s.session().call(1, "place_order", "{}")
	for _, role := range []string{"network", "on-close"} {
		s.signalHelper(role, syscall.SIGTERM)
	}
	s.Ctl("revoke", "global").OK()
	s.run.Wait().Exits(77)
	assert.Equal(t, "place_order\ncancel_all now\n", s.toolBook())
}

func TestLimitsOfMCPRefuseClearly(t *testing.T) {
	s := start(t, mcpBroker)
	var sessions []wire
	for range 8 {
		sessions = append(sessions, s.session())
	}
	slow := s.session()
	time.Sleep(400 * time.Millisecond)
	assert.Contains(t, slow.call(1, "get_account", "{}"), "8 clients at a time")

	padded := func(size int) string { return `{"pad":"` + strings.Repeat("x", size) + `"}` }
	assert.Contains(t, sessions[0].call(1, "get_account", padded(16<<20-200)), "took")
	go sessions[0].send(toolCall(2, "get_account", padded(16<<20)))
	sessions[0].until("at most 16 MiB")
	sessions[0].rest()
	assert.Contains(t, s.session().call(1, "get_account", "{}"), "took")

	for id := range 1024 {
		sessions[1].send(toolCall(id, "get_account", `{"after":600000}`)).until("working")
	}
	assert.Contains(t, sessions[1].call(1024, "get_account", "{}"), "at most 1024")
}
