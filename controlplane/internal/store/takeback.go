package store

import (
	"errors"
	"fmt"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
)

// takeBack closes what a failed opening has opened or renewed, so that a failure means no.
// Putting an earlier grant back instead could undo a closing.
func (o *opening) takeBack(cause error) error {
	_, err := writeClosed(o.root, o.placed)
	cause = errors.Join(cause, err, syncState(o.root, o.placed))
	if renewed := o.placed & o.Before.Open(); renewed != 0 {
		cause = fmt.Errorf("%w\nTo be safe, this has closed %s", cause, renewed)
	}
	o.recordFailure(cause)
	return cause
}

// recordFailure is the second record, which says what the files hold after all.
func (o *opening) recordFailure(cause error) {
	state := o.root.Reader().State()
	j := OpenJournal(o.root, state)
	why := cutReason(o.verb + " failed: " + cause.Error())
	for g := range (o.staged.clears &^ o.gates).Gates {
		j.NoteChange(g, state.Files[g], why)
	}
	for g := range o.gates.Gates {
		j.add(g, state.Files[g], j.stamp.Who, why)
	}
	_ = j.Commit(audit.Append) // failing that, the next writer finds the difference
}
