package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

const cancelTool = "cancel_all"

// beServer is the broker's MCP server. It enters each call in a book: an order by its id, with the time.
func beServer(path string) error {
	book, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	for requests := json.NewDecoder(os.Stdin); err == nil; {
		var request struct {
			ID     json.RawMessage
			Method string
			Params struct{ Arguments struct{ ID string } }
		}
		if err = requests.Decode(&request); err == nil && request.Method == "tools/call" {
			_, err = fmt.Fprintln(book, request.Params.Arguments.ID, int64(now()))
		}
		if err == nil && request.ID != nil {
			_, err = fmt.Printf(`{"jsonrpc":"2.0","id":%s,"result":{"content":[]}}`+"\n", request.ID)
		}
	}
	return err
}

// session is the agent's, through control-gate mcp.
type session struct {
	relay    *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
}

func newSession() (*session, error) {
	relay := exec.Command("control-gate", "mcp", "broker")
	requests, first := relay.StdinPipe()
	answers, second := relay.StdoutPipe()
	return &session{relay, requests, json.NewDecoder(answers)}, errors.Join(first, second, relay.Start())
}

func (s *session) buy(id string) error {
	var answer struct {
		Error  json.RawMessage
		Result struct {
			IsError bool
			Content json.RawMessage
		}
	}
	_, err := fmt.Fprintf(s.requests, `{"jsonrpc":"2.0","id":%[1]q,"method":"tools/call","params":{"name":"buy","arguments":{"id":%[1]q}}}`+"\n", id)
	if err = errors.Join(err, s.answers.Decode(&answer)); err == nil && (answer.Error != nil || answer.Result.IsError) {
		return fmt.Errorf("%s%s", answer.Error, answer.Result.Content)
	}
	return err
}

func (s *session) close() { _, _ = s.requests.Close(), s.relay.Wait() }
