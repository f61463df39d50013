package account

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// OnOwnThread runs work on a thread that ends with it, and so with whatever identity and
// namespaces work gave it.
func OnOwnThread(work func() error) error {
	outcome := make(chan error)
	go func() {
		if runtime.LockOSThread(); unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread() // the first thread cannot end, so it is only kept out of the way
			outcome <- OnOwnThread(work)
		} else {
			outcome <- work()
		}
	}()
	return <-outcome
}

// KeepThread is OnOwnThread for one job after another, on a thread that lasts as long as the process.
func KeepThread() (do func(job func() error) error) {
	jobs, outcome := make(chan func() error), make(chan error)
	go func() {
		_ = OnOwnThread(func() error {
			for {
				outcome <- (<-jobs)()
			}
		})
	}()
	return func(job func() error) error {
		jobs <- job
		return <-outcome
	}
}
