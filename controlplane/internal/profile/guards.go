package profile

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Guards has each profile's folders by its name, with the other paths at which mounts show the guarded ones.
type Guards map[string]Entries

// RefuseStreams refuses to hand on a guarded file as a standard stream, which would get past its gates.
// Input is spared, since the wall makes it read-only.
func (g Guards) RefuseStreams() error {
	for fd, stream := range []string{"input", "output", "error"} {
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); fd == 0 && flags&unix.O_ACCMODE == unix.O_RDONLY {
			continue
		}
		for name, entries := range g {
			if guard := entries.At(path); guard.Access.IsGuarded() {
				return fmt.Errorf("standard %s is %s, which %s makes %s, and the agent could change it with no gate; use a file elsewhere, or a pipe such as: | tee -a FILE",
					stream, path, File(name), guard.Access)
			}
		}
	}
	return nil
}
