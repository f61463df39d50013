package doctor

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// client is an agent program that can call our hook.
type client struct {
	name, managed, example string
	// hooks reads the managed file. It gives the hooks for every tool, and why the file lets none hold, if so.
	hooks func(content []byte) (all []hook, off string, err error)
	// ownFile, in the agent's home, beats the managed one if it matches ownSwitch.
	ownFile, ownSwitch string
	// rootsFiles, in the agent's home, can switch the hook off, so the agent must not write them.
	rootsFiles []string
}

var clients = []client{
	{name: "claude", managed: "/etc/claude-code/managed-settings.json", example: "claude-code-settings.json", hooks: claudeHooks},
	{name: "codex", managed: "/etc/codex/requirements.toml", example: "codex-requirements.toml", hooks: codexHooks, rootsFiles: []string{".codex/.env"}},
	{name: "gemini", managed: "/etc/gemini-cli/settings.json", example: "gemini-settings.json", hooks: geminiHooks,
		ownFile: ".gemini/settings.json", ownSwitch: `"disabled"\s*:\s*\[[^\]]*control-(plane|gate)`,
		rootsFiles: []string{".gemini/settings.json", ".gemini/.env", ".bashrc"}},
	{name: "hermes", managed: "/etc/hermes/config.yaml", example: "hermes-config.yaml", hooks: hermesHooks,
		ownFile: ".hermes/.env", ownSwitch: `(?m)^[^#\n]*(HERMES_MANAGED_DIR|PYTEST_CURRENT_TEST)`},
}

type hook struct {
	Type      string   `json:"type"`
	Name      string   `json:"name"`
	Command   string   `json:"command"`
	Args      []string `json:"args"`
	If        string   `json:"if"`
	Async     bool     `json:"async"`
	Timeout   *float64 `json:"timeout"`
	OnFailure string   `json:"onFailure"`

	flaw string // why it may let a call through
}

// call is the program and the socket of a hook that runs control-gate hook, and nothing that could hide its answer.
func (h hook) call() (program, socket string) {
	const line = `(/\S*/control-gate) +hook(?: +--socket[ =]([\w./@-]+))?(?: +\|\| +exit 2)?`
	whole := strings.TrimSpace(strings.Join(append([]string{h.Command}, h.Args...), " "))
	if found := regexp.MustCompile(`^(?:(?:/usr)?/bin/(?:ba)?sh +-c +)?` + line + `$`).FindStringSubmatch(strings.NewReplacer(`"`, "", "'", "").Replace(whole)); found != nil {
		return found[1], found[2]
	}
	return "", ""
}

type groups []struct {
	Matcher string `json:"matcher"`
	Hooks   []hook `json:"hooks"`
}

// forEveryTool leaves out the hooks that are asked about some calls only, or that nobody waits for.
func (g groups) forEveryTool(flaw func(hook) string) (all []hook) {
	for _, group := range g {
		for _, h := range group.Hooks {
			if slices.Contains([]string{"", "*", ".*"}, group.Matcher) && h.Type == "command" && h.If == "" && !h.Async {
				h.flaw = flaw(h)
				all = append(all, h)
			}
		}
	}
	return all
}

// settings has the keys of all but Hermes. They are matched in their exact case, as the clients do.
type settings struct {
	Hooks struct {
		PreToolUse, BeforeTool groups
	} `json:"hooks"`
	DisableAllHooks bool `json:"disableAllHooks"`
	Features        struct {
		Hooks bool `json:"hooks"`
	} `json:"features"`
	HooksConfig struct {
		Enabled  bool     `json:"enabled"`
		Disabled []string `json:"disabled"`
	} `json:"hooksConfig"`
}

func when(flawed bool, why string) string {
	if flawed {
		return why
	}
	return ""
}

func failsOpen(h hook) string {
	return when(h.OnFailure != "block", `without onFailure "block", a killed or late hook allows the call`)
}

func claudeHooks(content []byte) ([]hook, string, error) {
	var s settings
	err := json.Unmarshal(content, &s)
	return s.Hooks.PreToolUse.forEveryTool(func(h hook) string {
		if h.Args == nil {
			return "without args, the agent's CLAUDE_CODE_SHELL_PREFIX replaces the hook"
		}
		return failsOpen(h)
	}), when(s.DisableAllHooks, "disableAllHooks is true"), err
}

// codexHooks goes by way of JSON, since the TOML decoder would take a key in any case.
func codexHooks(content []byte) ([]hook, string, error) {
	var s settings
	var document map[string]any
	if err := toml.Unmarshal(content, &document); err != nil {
		return nil, "", err
	}
	content, err := json.Marshal(document)
	err = errors.Join(err, json.Unmarshal(content, &s))
	return s.Hooks.PreToolUse.forEveryTool(failsOpen), when(!s.Features.Hooks, "[features] does not pin hooks = true"), err
}

func geminiHooks(content []byte) ([]hook, string, error) {
	var s settings
	withoutComments := regexp.MustCompile(`("(?:\\.|[^"\\])*")|//.*|(?s:/\*.*?\*/)`).ReplaceAll(content, []byte("$1"))
	err := json.Unmarshal(withoutComments, &s)
	return s.Hooks.BeforeTool.forEveryTool(func(h hook) string {
		if slices.Contains(s.HooksConfig.Disabled, h.Name) || slices.Contains(s.HooksConfig.Disabled, h.Command) {
			return "hooksConfig.disabled names it"
		}
		return when(h.Timeout != nil && *h.Timeout < 3000, "its timeout, in milliseconds, is under 3000, and a late hook allows the call")
	}), when(!s.HooksConfig.Enabled, "hooksConfig.enabled is not true"), err
}

func hermesHooks(content []byte) (all []hook, off string, err error) {
	var s struct {
		AutoAccept bool `yaml:"hooks_auto_accept"`
		Hooks      struct {
			PreToolCall []struct {
				Command, Matcher string
				FailClosed       bool `yaml:"fail_closed"`
			} `yaml:"pre_tool_call"`
		}
	}
	err = yaml.Unmarshal(content, &s)
	for _, h := range s.Hooks.PreToolCall {
		if h.Matcher == "" || h.Matcher == ".*" { // Hermes takes * for a tool's name
			all = append(all, hook{Command: h.Command, flaw: when(!h.FailClosed, "without fail_closed: true, a late hook allows the call")})
		}
	}
	return all, when(!s.AutoAccept, "hooks_auto_accept is not true"), err
}
