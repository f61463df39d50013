package server

import (
	"runtime"
	"sync"
	"sync/atomic"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// queue lets requests for the same gates that wait together share the next reading. It is no
// cache: every answer comes from a reading that began after its request had arrived.
type queue struct {
	begun    atomic.Uint64 // how many readings have begun
	mutex    sync.Mutex    // held during one
	decision controlplane.Decision
}

func (q *queue) decide(read func() controlplane.Decision) controlplane.Decision {
	begunBefore := q.begun.Load()
	runtime.Gosched() // so that requests which have come too get here first
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.begun.Load() == begunBefore {
		q.begun.Add(1)
		q.decision = read()
	}
	return q.decision
}
