package supervise

import "time"

func waitFor(event <-chan struct{}, limit time.Duration) (inTime bool) {
	select {
	case <-event:
		return true
	case <-time.After(limit):
		return false
	}
}

// trySend never waits.
func trySend[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}
