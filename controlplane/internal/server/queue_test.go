package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

func TestNoStaleYes_ARequestNeverSharesAReadingThatBeganBeforeIt(t *testing.T) {
	var q queue
	reading, finish, late := make(chan struct{}), make(chan struct{}), make(chan controlplane.Decision)
	go q.decide(func() controlplane.Decision {
		close(reading)
		<-finish
		return controlplane.Decision{Allow: true}
	})
	<-reading
	go func() { late <- q.decide(func() controlplane.Decision { return controlplane.Decision{} }) }()
	time.Sleep(50 * time.Millisecond) // for it to get in line
	close(finish)
	require.False(t, (<-late).Allow)
	require.True(t, q.decide(func() controlplane.Decision { return controlplane.Decision{Allow: true} }).Allow)
}
