package keys

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/starter"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const maxSessions = 8

// mcp serves one [[mcp]].
type mcp struct {
	*guard
	free            []string
	secrets         secrets
	number          int
	listener        *net.UnixListener
	inside, outside helper.Line
}

func openMCP(c Config, number int) (m *mcp, err error) {
	entry := c.Profile.MCPs[number]
	m = &mcp{free: entry.Free, number: number, listener: c.MCP[entry.Name], inside: c.Inside, outside: c.Outside}
	env, err := entry.Environment()
	if err != nil {
		return nil, err
	}
	for _, variable := range env {
		_, value, _ := strings.Cut(variable, "=")
		m.secrets.add(value)
	}
	var onClose []closingCall
	for _, call := range entry.OnClose {
		arguments, err := json.Marshal(call.Arguments)
		if err != nil {
			return nil, fmt.Errorf("the arguments of %s: %w", call.Tool, err)
		}
		onClose = append(onClose, closingCall{call.Tool, func(ctx context.Context) error { return m.callOwn(ctx, call, arguments) }})
	}
	m.guard, err = newGuard(c, activity.MCP, entry.Name, entry.Needs.Set(), onClose)
	return m, err
}

func (m *mcp) serve() {
	for slots := make(chan struct{}, maxSessions); ; {
		client, err := m.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // out of descriptors
		case len(slots) == cap(slots):
			m.turnAway(client, gateclient.CauseBusy, fmt.Sprintf("%s runs for %d clients at a time", m.name, maxSessions))
		default:
			slots <- struct{}{}
			go m.attend(client, func() { <-slots })
		}
	}
}

// attend frees its slot before the client can see the end, and come again.
func (m *mcp) attend(client *net.UnixConn, free func()) {
	if decision := m.gates.Check(global); !decision.Allow {
		m.turnAway(client, decision.Cause, gateclient.VerdictOf(decision).Reason)
	} else if server, err := starter.Start(context.Background(), m.inside, m.number); err != nil {
		m.turnAway(client, causeFailed, err.Error())
	} else {
		defer func() { _ = client.Close() }()
		newSession(m, client, server).run()
	}
	free()
}

// turnAway answers the client's first request, since that is an error which clients show.
func (m *mcp) turnAway(client *net.UnixConn, cause controlplane.Cause, reason string) {
	m.refuse("start: "+reason, cause, reason)
	m.refuseLater(client, func() {
		first := lines(client)
		first.Scan()
		request, _ := skim(first.Bytes())
		_, _ = client.Write(failure(request.ID, reason))
	})
}

// callOwn sends an on_close through a server of its own, which the agent has never spoken to.
func (m *mcp) callOwn(ctx context.Context, call profile.ToolCall, arguments jsontext.Value) error {
	server, err := starter.Start(ctx, m.outside, m.number)
	if err != nil {
		return err
	}
	defer server.Kill()
	defer context.AfterFunc(ctx, server.Kill)()
	answers := lines(server.Stdout)
	ask := func(id, method string, params map[string]jsontext.Value) (envelope, error) {
		_, _ = server.Stdin.Write(message{ID: jsontext.Value(id), Method: method, Params: params}.line())
		for answers.Scan() {
			switch e, err := skim(answers.Bytes()); {
			case err != nil || !e.isMessage() || e.ID == nil:
			case e.Method == "ping":
				_, _ = server.Stdin.Write(message{ID: e.ID, Result: jsontext.Value("{}")}.line())
			case e.Method != "":
				_, _ = server.Stdin.Write(failure(e.ID, "nobody is here to ask"))
			case idKey(e.ID) == id:
				return e, nil
			}
		}
		return envelope{}, errors.New("the server did not answer " + method)
	}
	client := `{"name":"control-plane","version":` + text.Quote(controlplane.Version) + `}`
	params := map[string]jsontext.Value{"name": jsontext.Value(text.Quote(call.Tool)), "arguments": arguments}
	greeting, err := ask("1", "initialize", map[string]jsontext.Value{
		"protocolVersion": jsontext.Value(`"2025-11-25"`), "capabilities": jsontext.Value("{}"), "clientInfo": jsontext.Value(client),
	})
	switch {
	case err != nil:
		return err
	case greeting.Error == nil:
		_, _ = server.Stdin.Write(message{Method: "notifications/initialized"}.line())
	default: // it may know only the revision that has no greeting
		const prefix = `"io.modelcontextprotocol/`
		params["_meta"] = jsontext.Value("{" + prefix + `protocolVersion":"2026-07-28",` + prefix + `clientCapabilities":{},` + prefix + `clientInfo":` + client + "}")
	}
	result, err := ask("2", "tools/call", params)
	switch {
	case err != nil:
		return err
	case result.Error != nil || result.Result.IsError:
		return errors.New("the server answered with an error")
	case result.goesOn() || result.Result.Type == "input_required":
		return errors.New("the server did not finish the call by itself")
	}
	return nil
}
