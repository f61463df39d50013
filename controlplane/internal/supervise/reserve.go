package supervise

import (
	"runtime"
	"sync"
)

const spareThreads = 8

// reserveThreads starts now the threads that we may need later. The runtime keeps idle ones, and
// crashes if it cannot start one because the agent has used up the pids.
func reserveThreads() {
	runtime.GOMAXPROCS(min(2, runtime.NumCPU())) // on one core, a real-time thread would spin while it waits for the other
	var all sync.WaitGroup
	all.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			all.Done()
			all.Wait()
		}()
	}
	all.Wait()
}
