package wall

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
)

const (
	fuseDevice = "/dev/fuse"

	refusesSockets = 9 // a version of Landlock

	// Truncation is left to the read-only mounts. To rule on it, Landlock would walk the path of each file that is opened for reading.
	writes = ll.AccessFSWriteFile | ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSRefer |
		ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
)

// restrictWrites stops what read-only mounts let through: writes to FIFOs, connections to the
// sockets of processes outside, and writes by way of a descriptor from outside.
func restrictWrites(entries profile.Entries) error {
	rules := []landlock.Rule{
		landlock.PathAccess(ll.AccessFSResolveUnix, controlplane.RunFolder),
		landlock.PathAccess(ll.AccessFSWriteFile, "/dev", "/proc", console).IgnoreIfMissing(),
	}
	for _, e := range entries {
		if e.Access < profile.ReadOnly || slices.Contains(profile.FreshFolders, e.Path) {
			rules = append(rules, landlock.PathAccess(writes, e.Path).IgnoreIfMissing())
		}
	}
	handled := landlock.AccessFSSet(writes | ll.AccessFSMakeChar | ll.AccessFSMakeBlock | ll.AccessFSResolveUnix)
	ruleset, flags, err := landlock.Config{HandledAccessFS: handled}.BestEffort().NewRulesetFD(rules...)
	if err == nil {
		err = cmp.Or(ll.LandlockRestrictSelf(ruleset, flags), unix.Close(ruleset)) // fails if best effort came to nothing
	}
	if err != nil {
		return fmt.Errorf("cannot apply Landlock: %w", err)
	}
	return nil
}

// UnrefusedSockets are the host's Unix sockets, where Landlock is too old to refuse them.
func UnrefusedSockets() (paths []string, err error) {
	if version, _ := ll.LandlockGetABIVersion(); version >= refusesSockets {
		return nil, nil
	}
	table, err := os.ReadFile("/proc/thread-self/net/unix")
	for line := range strings.Lines(string(table)) {
		if at := strings.Index(line, " /"); at >= 0 && !strings.Contains(line[:at], "@") {
			paths = append(paths, strings.TrimSuffix(line[at+1:], "\n"))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}

// cover puts a device that cannot be opened on each of the host's sockets that is in sight.
func cover(sockets []string) error {
	for _, socket := range sockets {
		path, err := filepath.EvalSymlinks(socket)
		if info, _ := os.Stat(path); err != nil || info == nil || info.Mode().Type() != fs.ModeSocket || profile.Within(path, controlplane.RunFolder) {
			continue
		}
		if err := bind(os.DevNull, path, readOnly); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
