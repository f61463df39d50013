// Package controlplane answers one question for an autonomous agent: may it do this now?
//
// Every decision reads the state files afresh, and every doubt answers no. The zero value of
// each type denies. The state belongs to root; other users ask through package gateclient.
package controlplane

import (
	"errors"
	"strconv"
)

// Gate names one state file. The zero value names none and is always denied.
type Gate uint8

// The gates, in the order in which they are read, written and shown.
const (
	Global Gate = iota + 1
	Mutations
	Save
	Delete
	Trading
	// EmergencyStop is the one negative switch. It cannot be checked or granted.
	EmergencyStop
)

var gateTable = [...]struct {
	file, short, key string
	needs            Set
}{
	Global:        {"global_autonomy", "global", "GLOBAL_AUTONOMY_EFFECTIVE", 0},
	Mutations:     {"productive_mutations", "mutations", "MUTATIONS_EFFECTIVE", 0},
	Save:          {"save_execution", "save", "SAVE_EFFECTIVE", 1<<Global | 1<<Mutations},
	Delete:        {"delete_execution", "delete", "DELETE_EFFECTIVE", 1<<Global | 1<<Mutations},
	Trading:       {"trading_execution", "trading", "TRADING_EFFECTIVE", 1<<Global | 1<<Mutations},
	EmergencyStop: {"emergency_stop", "emergency", "EMERGENCY_EFFECTIVE", 0},
}

// ParseGate finds a positive gate by its file name or its short name.
func ParseGate(name string) (Gate, error) {
	for g := Global; g <= Trading; g++ {
		if name == g.String() || name == g.File() {
			return g, nil
		}
	}
	return 0, errors.New("unknown gate " + strconv.Quote(name) + "; the gates are " + Positive.String())
}

// String is the gate's short name.
func (g Gate) String() string { return gateTable[g.row()].short }

// File is the gate's file name in state/.
func (g Gate) File() string { return gateTable[g.row()].file }

// Key is the gate's name in the reader's output.
func (g Gate) Key() string { return gateTable[g.row()].key }

// Needs are the gates that must be open as well.
func (g Gate) Needs() Set { return gateTable[g.row()].needs }

// row maps a value that is no gate to the empty row of each table.
func (g Gate) row() Gate {
	if g > EmergencyStop {
		return 0
	}
	return g
}
