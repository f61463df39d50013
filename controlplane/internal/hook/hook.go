// Package hook reads the pre-tool call that Hermes and Claude Code send.
package hook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// MaxInput is the most bytes that a call may have.
const MaxInput = 64 << 20

// ToolName reads one whole call, and returns the tool that it is about.
func ToolName(input io.Reader) (string, error) {
	content, err := io.ReadAll(io.LimitReader(input, MaxInput+1))
	if err != nil {
		return "", err
	}
	if len(content) > MaxInput {
		return "", errors.New("the hook's input has more than 64 MiB")
	}
	name, err := readCall(json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(content, []byte("\ufeff")))))
	switch {
	case errors.Is(err, io.EOF):
		return "", errors.New("the hook's input is empty or cut off")
	case err != nil:
		return "", fmt.Errorf("the hook's input is not one tool call in UTF-8 JSON: %w", err)
	}
	return name, nil
}

// readCall takes the keys one by one, because decoding into a struct would forgive TOOL_NAME and
// let the last of two names win.
func readCall(decoder *json.Decoder) (name string, err error) {
	if token, err := decoder.Token(); token != json.Delim('{') {
		return "", cmp.Or(err, errors.New("it must be an object"))
	}
	for named := false; decoder.More(); {
		switch key, err := decoder.Token(); {
		case err != nil:
			return "", err
		case key != "tool_name":
			if err := checkValue(decoder, key); err != nil {
				return "", err
			}
		case named || decoder.Decode(&name) != nil:
			return "", errors.New("tool_name must stand once, as a string")
		default:
			named = true
		}
	}
	if _, err := decoder.Token(); err != nil {
		return "", err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return "", errors.New("more follows the call")
	}
	if name == "" {
		return "", errors.New("it has no tool_name")
	}
	return name, nil
}

// firstByte stands for a value that is checked and not kept: the map sees only a tool's name.
type firstByte byte

func (f *firstByte) UnmarshalJSON(value []byte) error {
	*f = firstByte(value[0])
	return nil
}

func checkValue(decoder *json.Decoder, key json.Token) error {
	if key == "hook_event_name" {
		var event string
		if err := decoder.Decode(&event); err != nil || event == "pre_tool_call" || event == "PreToolUse" {
			return err
		}
		return fmt.Errorf("the hook is wired to the event %.40q; use pre_tool_call or PreToolUse", event)
	}
	var kind firstByte
	if err := decoder.Decode(&kind); err != nil || key != "tool_input" || kind == '{' || kind == 'n' {
		return err
	}
	return errors.New("tool_input is neither an object nor null")
}
