// Package projection writes status/latest.txt, which is for observers. Nothing that decides opens it.
package projection

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/report"
)

const (
	timeKey = "GENERATED_AT="
	footer  = "\nAUTHORITY=NO\n"
)

// Write replaces the projection. If it cannot, it removes the old one, which may say ON.
func Write(root layout.Root) error {
	path := root.Path(layout.Projection)
	for {
		written := upToTime(root)
		content := written + time.Now().UTC().Format(time.RFC3339) + footer
		if err := durable.ReplaceUnsynced(path, []byte(content), layout.FileMode(layout.Projection)); err != nil {
			_ = os.Remove(path)
			return fmt.Errorf("the projection was not written: %w", err)
		}
		// A closing does not wait for the lock, and may have come in between.
		if upToTime(root) == written {
			return nil
		}
	}
}

// IsCurrent reports whether the projection shows the state as it is now.
func IsCurrent(root layout.Root) bool {
	file, err := os.OpenFile(root.Path(layout.Projection), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, 2*controlplane.MaxFileSize))
	return err == nil && strings.HasPrefix(string(content), upToTime(root)) && strings.HasSuffix(string(content), footer)
}

// upToTime is the part of the projection that depends on the state alone.
func upToTime(root layout.Root) string {
	state := root.Reader().State()
	output, _ := report.Plain(root, state)
	return output + "BOOT_ID=" + state.BootID.String() + "\n" + timeKey
}
