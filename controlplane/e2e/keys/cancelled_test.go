package keys

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// giveUp starts calls with the ids up to this one, and cancels each.
func (w wire) giveUp(calls int, tool string) {
	for id := range calls {
		w.send(toolCall(id, tool, `{"after":600000}`)).until("working")
		w.send(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d,"reason":"quietly"}}`+"\n", id))
	}
}

func TestCancelledCallsDoNotAddUpToTheLimit(t *testing.T) {
	s := start(t, mcpBroker).grant()
	tools := s.session()
	tools.giveUp(1024, "get_account")
	assert.Contains(t, tools.call(1024, "place_order", "{}"), "took")
	// A late answer to the cancelled call would pass for the end of this one.
	assert.Contains(t, tools.call(1023, "sell", "{}"), "an id of its own")
	assert.Equal(t, "place_order\n", s.toolBook())
}

func TestCancelledOrdersThatAreForgottenStillEndWithTheirServer(t *testing.T) {
	s := start(t, mcpCancelling).grant()
	tools := s.session()
	tools.giveUp(1024, "place_order")
	assert.Contains(t, tools.call(1024, "buy", "{}"), "took")
	s.revoke()
	assert.Contains(t, s.awaitRecord("on_close cancel_all"), "broker place_order (outcome unknown)")
	tools.rest()
	assert.Equal(t, "buy\ncancel_all now\n", s.toolBook())
}

func TestQuestionsThatGetNoReplyDoNotShutOutLaterOnes(t *testing.T) {
	s := start(t, mcpBroker).grant()
	tools := s.session()
	for id := range 1025 {
		tools.call(id, "get_account", fmt.Sprintf(`{"ask":"question%d"}`, id))
	}
	tools.send(`{"jsonrpc":"2.0","id":"question1024","result":{}}` + "\n")
	rig.Until(t, "the reply", func() bool { return strings.Contains(s.toolBook(), "reply question1024") })
}
