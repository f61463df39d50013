# Merge this into ~/.hermes/config.yaml, and into that of each profile. Better, put it in
# /etc/hermes/config.yaml, owned by root: that file wins, and the agent cannot edit it.
# Restart Hermes, run `controlctl stop` and see a tool call refused, in each front end that you use:
# some never load hooks, and HERMES_SAFE_MODE=1 turns them all off.
hooks:
  pre_tool_call:
    # No matcher, so every tool is checked. Hermes allows the call if a hook is killed before it
    # prints anything, even with fail_closed. The shell turns that into exit 2, which blocks.
    - command: /bin/sh -c '/opt/control-plane/bin/control-gate hook || exit 2'
      timeout: 10
      fail_closed: true

# Without a terminal, Hermes skips a hook that nobody has approved. This approves all configured hooks.
hooks_auto_accept: true

# The default. If true, skill_view runs commands found in a skill, but tools.toml counts it as reading.
skills:
  inline_shell: false
