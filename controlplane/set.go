package controlplane

import "strings"

// Set is a set of gates, combined with |, & and &^.
type Set uint8

const (
	// Positive holds the five gates that can be granted.
	Positive Set = 1<<Global | 1<<Mutations | 1<<Save | 1<<Delete | 1<<Trading
	// All holds all six state files.
	All Set = Positive | 1<<EmergencyStop
)

// SetOf collects gates. A value that is no gate makes the set one that is always denied.
func SetOf(gates ...Gate) Set {
	var set Set
	for _, g := range gates {
		set |= 1 << g.row()
	}
	return set
}

// ParseSet reads one or more names of positive gates.
func ParseSet(names []string) (Set, error) {
	if len(names) == 0 {
		return 0, errNoGate
	}
	var set Set
	for _, name := range names {
		g, err := ParseGate(name)
		if err != nil {
			return 0, err
		}
		set |= SetOf(g)
	}
	return set, nil
}

// Has reports whether g is in the set.
func (s Set) Has(g Gate) bool { return s&SetOf(g) != 0 }

// Gates yields the members in order: for g := range set.Gates.
func (s Set) Gates(yield func(Gate) bool) {
	for g := Global; g <= EmergencyStop; g++ {
		if s.Has(g) && !yield(g) {
			return
		}
	}
}

// Needs are the gates that the members need.
func (s Set) Needs() Set {
	var needs Set
	for g := range s.Gates {
		needs |= g.Needs()
	}
	return needs
}

// Dependents are the gates that need a member.
func (s Set) Dependents() Set {
	var dependents Set
	for g := range Positive.Gates {
		if g.Needs()&s != 0 {
			dependents |= SetOf(g)
		}
	}
	return dependents
}

// String lists the short names, as a command line takes them.
func (s Set) String() string {
	var names []string
	for g := range s.Gates {
		names = append(names, g.String())
	}
	return strings.Join(names, " ")
}
