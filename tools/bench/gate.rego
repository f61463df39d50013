# The control plane's rule for OPA. It is spared the trust checks and the parsing of state files.
package gate

needs := {
	"global": ["global"],
	"mutations": ["mutations"],
	"save": ["global", "mutations", "save"],
	"delete": ["global", "mutations", "delete"],
	"trading": ["global", "mutations", "trading"],
}

tools := {"Write": "save", "Bash": "trading"}

granted(name) if {
	data.gates[name].raw == "ON"
	data.gates[name].boot_id == data.boot_id
}

open(name) if {
	data.emergency_stop == "OFF"
	every needed in needs[name] { granted(needed) }
}

default allow := false

allow if open(input.gate)

allow if open(tools[input.tool_name])
