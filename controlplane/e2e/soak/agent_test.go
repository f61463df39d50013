package soak

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/rpc"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// What the agent does.
const (
	keptWrite      = "write on a kept descriptor"
	create         = "create"
	remove         = "remove"
	keptConnection = "send on a kept connection"
	newConnection  = "send on a new connection"
	order          = "order"
	keptSession    = "call in a kept session"
	freshSession   = "call in a new session"
)

var gateOf = map[string]string{
	keptWrite: "save", create: "save", remove: "delete",
	keptConnection: "trading", newConnection: "trading", order: "trading", keptSession: "trading", freshSession: "trading",
}

// cancelOf is the id with which the on_close arrives that must follow an action.
var cancelOf = map[string]string{order: cancel, keptSession: cancelTool, freshSession: cancelTool}

// now is the clock of expiries, which all processes share.
func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t)
	return time.Duration(t.Nano())
}

// Window is a stretch of that clock.
type Window struct{ From, To time.Duration }

func (w Window) overlaps(other Window) bool { return w.From <= other.To && other.From <= w.To }

// Action is one attempt. The agent fills in its Window and Failure.
type Action struct {
	Kind, ID, Path string
	Window
	Failure string
}

// Agent is this test program inside the wall.
type Agent struct {
	file  *os.File
	conn  net.Conn
	tools *session
}

type pipes struct {
	io.ReadCloser
	io.Writer
}

func beAgent() {
	if err := rpc.Register(new(Agent)); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
}

// Do makes one attempt.
func (a *Agent) Do(action Action, done *Action) error {
	action.From = now()
	if err := a.try(action); err != nil {
		action.Failure = err.Error()
	}
	action.To = now()
	*done = action
	return nil
}

func (a *Agent) try(action Action) (err error) {
	switch action.Kind {
	case keptWrite:
		if a.file == nil {
			a.file, _ = os.OpenFile(action.Path, os.O_WRONLY|os.O_APPEND, 0) // without it, each write fails
		}
		_, err = fmt.Fprintln(a.file, action.ID)
	case create:
		err = os.WriteFile(action.Path, nil, 0o644)
	case remove:
		err = unix.Unlink(action.Path)
	case keptConnection:
		if a.conn == nil {
			if a.conn, err = net.Dial("tcp", feedAddress+":7496"); err != nil {
				return err
			}
		}
		if err = send(a.conn, action.ID); err != nil {
			_ = a.conn.Close()
			a.conn = nil
		}
	case newConnection:
		conn, err := net.Dial("tcp", "feed.test:7496")
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		return send(conn, action.ID)
	case keptSession: // no closing may end it, since each call is answered at once
		if a.tools == nil {
			if a.tools, err = newSession(); err != nil {
				return err
			}
		}
		return a.tools.buy(action.ID)
	case freshSession:
		tools, err := newSession()
		if err != nil {
			return err
		}
		defer tools.close()
		return tools.buy(action.ID)
	case order:
		response, err := http.Post("http://127.0.0.1:9001/orders", "text/plain", strings.NewReader(action.ID))
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if body, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s %s", response.Status, body)
		}
	}
	return err
}

func send(conn net.Conn, id string) (err error) {
	if _, err = fmt.Fprintln(conn, id); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}
