// Package naive is the contract's rule as one would first write it, on os.ReadFile. It shares no
// code with the product, which tests compare with it and benchmarks time against it.
package naive

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Stopped is EMERGENCY_EFFECTIVE.
func Stopped(root string) bool {
	if !trusted(root+"/", true) || !trusted(filepath.Join(root, "state"), true) {
		return true
	}
	lines := read(root, "emergency_stop")
	return len(lines) != 1 || lines[0] != "OFF" || marked(root)
}

// marked looks for a stop marker: a folder named after the FNV-1a hash of the resolved root.
func marked(root string) bool {
	if _, err := os.Lstat("/run/control-plane/stopped"); os.IsNotExist(err) {
		return false
	}
	resolved, _ := filepath.EvalSymlinks(root)
	key := fnv.New128a()
	_, _ = key.Write([]byte(resolved))
	_, err := os.Lstat(fmt.Sprintf("/run/control-plane/stopped/%x", key.Sum(nil)))
	return !os.IsNotExist(err)
}

// Open is a positive gate's effective value, by the name of its file.
func Open(root, gate string) bool {
	if Stopped(root) {
		return false
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return false
	}
	needed := []string{gate}
	if strings.HasSuffix(gate, "_execution") {
		needed = []string{"global_autonomy", "productive_mutations", gate}
	}
	for _, name := range needed {
		if !granted(read(root, name), strings.TrimSpace(string(bootID))) {
			return false
		}
	}
	return true
}

func granted(lines []string, bootID string) bool {
	if len(lines) < 2 || len(lines) > 3 || lines[0] != "ON" {
		return false
	}
	boots := 0
	for _, line := range lines[1:] {
		if line == "boot_id="+bootID {
			boots++
			continue
		}
		digits, isExpiry := strings.CutPrefix(line, "expires_uptime_ms=")
		ends, err := strconv.ParseUint(digits, 10, 64)
		var now unix.Timespec
		if !isExpiry || err != nil || len(digits) > 18 || unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil || uint64(now.Nano()/1e6) >= ends {
			return false
		}
	}
	return boots == 1
}

func read(root, name string) (lines []string) {
	path := filepath.Join(root, "state", name)
	if !trusted(path, false) {
		return nil
	}
	content, err := os.ReadFile(path)
	if err != nil || len(content) > 4096 {
		return nil
	}
	for _, line := range strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		if line = strings.Trim(strings.TrimSuffix(line, "\r"), " \t"); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func trusted(path string, folder bool) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Perm()&0o022 != 0 || folder != info.IsDir() || !folder && !info.Mode().IsRegular() {
		return false
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	return owner == 0 || owner == os.Geteuid()
}
