package supervise

import (
	"cmp"
	"fmt"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
)

const (
	handlerLimit = 30 * time.Second
	// causeFailed is for a command or a handler that did not do its work.
	causeFailed controlplane.Cause = "failed"
)

// Handler is --on-close. The zero value is none.
type Handler struct {
	Command string
	User    string // by default the agent's
	KeepEnv []string
}

// sandbox gives the handler nothing that the agent could have prepared: programs load code from
// their home and their working folder.
func (h Handler) sandbox(agent account.Account) (s sandbox.Sandbox, err error) {
	user := agent
	if h.User != "" {
		if user, err = account.Lookup(h.User); err == nil {
			err = user.WithFileAccess(func() error { return nil })
		}
		if err != nil {
			return s, fmt.Errorf("--on-close-user: %w", err)
		}
	}
	if user.UID == agent.UID {
		user.Home = "/"
	} else if shared, _ := agent.Writable(user.Home); len(shared) > 0 {
		user.Home = "/"
	}
	return sandbox.Description{KeepEnv: h.KeepEnv, Dir: "/"}.For(user, true), nil
}

func (r *run) runHandler(out *output) {
	if r.OnClose.Command == "" {
		return
	}
	if err := r.handle(out); err != nil {
		r.record("--on-close "+err.Error(), causeFailed)
		out.tell("--on-close " + err.Error())
	} else {
		r.record("--on-close succeeded", "")
	}
}

// handle gives the handler a supervisor of its own, so that all of it ends in time, and streams
// of its own, which the agent cannot have clogged.
func (r *run) handle(out *output) error {
	streams, flush, err := out.pipes()
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	defer flush()
	job := Job{Command: []string{"/bin/sh", "-c", r.OnClose.Command}, Warn: r.Warn}
	job.Confinement = r.Confinement // whose helpers it must not share a PID namespace with
	supervisor, err := job.launch(append([]string{"run", "--"}, job.Command...), streams, nil)
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	send(supervisor.link, plan{Sandbox: r.handler, Handler: true})
	for limit := time.After(handlerLimit); ; {
		select {
		case <-limit:
			supervisor.kill()
			return fmt.Errorf("was killed after %s", handlerLimit)
		case last, open := <-supervisor.reports:
			if !open || last.End != nil {
				supervisor.collect()
				return handlerFault(cmp.Or(last.End, &ending{Failure: "its supervisor died"}))
			}
		}
	}
}

func handlerFault(end *ending) error {
	if end.Failure != "" {
		return fmt.Errorf("could not run: %s", end.Failure)
	} else if end.Code != 0 {
		return fmt.Errorf("failed with exit code %d", end.Code)
	}
	return nil
}
