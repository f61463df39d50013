// Package hook reads the pre-tool call that Hermes and Claude Code send.
package hook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// MaxInput is the most bytes that a call may have.
const MaxInput = 64 << 20

type call struct {
	Event *string   `json:"hook_event_name"`
	Tool  toolName  `json:"tool_name"`
	Input toolInput `json:"tool_input"`
}

// toolName refuses to be given twice: which one would the framework run?
type toolName struct{ name *string }

func (t *toolName) UnmarshalJSON(value []byte) error {
	if t.name != nil {
		return errors.New("tool_name stands twice")
	}
	if t.name = new(string); json.Unmarshal(value, t.name) != nil {
		return errors.New("tool_name is not a string")
	}
	return nil
}

// toolInput is checked for its type and not kept: the map sees only a tool's name.
type toolInput struct{}

func (toolInput) UnmarshalJSON(value []byte) error {
	if value[0] != '{' && string(value) != "null" {
		return errors.New("tool_input is neither an object nor null")
	}
	return nil
}

// ToolName reads one whole call, and returns the tool that it is about.
func ToolName(input io.Reader) (string, error) {
	content, err := io.ReadAll(io.LimitReader(input, MaxInput+1))
	if err != nil {
		return "", err
	}
	if len(content) > MaxInput {
		return "", errors.New("the hook's input has more than 64 MiB")
	}
	var c call
	switch err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &c); {
	case err != nil:
		return "", fmt.Errorf("the hook's input is not one tool call in UTF-8 JSON: %w", err)
	case c.Tool.name == nil || *c.Tool.name == "":
		return "", errors.New("the hook's input has no tool_name")
	case c.Event != nil && *c.Event != "pre_tool_call" && *c.Event != "PreToolUse":
		return "", errors.New("the hook is wired to the wrong event; use pre_tool_call or PreToolUse")
	}
	return *c.Tool.name, nil
}
