package awake

import "runtime"

var turn = make(chan struct{}, 1)

// GiveWay makes busy connections wait for each other here, and not in Go's queue. There hundreds
// of them would hold up all else for seconds: a cut, on_close and the helper's sign of life.
func GiveWay() {
	turn <- struct{}{}
	runtime.Gosched()
	<-turn
}
