package confine

import "forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/priority"

// namesBeforeStart is how much of the search for hard links a start waits for: a few milliseconds.
const namesBeforeStart = 2000

// refuseLinks looks for a guarded file with a second name under weaker rules. In large folders it
// returns early, and what it finds later ends the run.
func (in *inside) refuseLinks(fail func(error)) error {
	outcome, names := make(chan error, 1), 0
	step := func() {
		if names++; names == namesBeforeStart {
			outcome <- nil
		} else if names%256 == 0 {
			priority.Pace()
		}
	}
	go func() {
		if err := in.Guards.Links(in.Entries, step).Refuse(in.Entries, in.Agent.UID, step); names < namesBeforeStart {
			outcome <- err
		} else if err != nil {
			fail(err)
		}
	}()
	return <-outcome
}
