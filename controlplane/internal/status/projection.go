package status

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/report"
)

// The projection, status/latest.txt, is for observers. Nothing that decides opens it.
const (
	timeKey  = "GENERATED_AT="
	staleKey = "\nSTALE_AFTER="
	footer   = "\nAUTHORITY=NO\n"
	atReboot = "reboot"
)

// WriteProjection replaces the projection. If it cannot, it removes the old one, which may say ON.
func WriteProjection(root layout.Root) error {
	path := root.Path(layout.Projection)
	for {
		state, stale := root.Reader().State(), atReboot
		now := time.Now().UTC()
		if left, limited := Left(state, controlplane.Positive); limited {
			stale = now.Add(left).Format(time.RFC3339)
		}
		content := upToTime(root, state) + now.Format(time.RFC3339) + staleKey + stale + footer
		if err := durable.ReplaceUnsynced(path, []byte(content), layout.FileMode(layout.Projection)); err != nil {
			_ = os.Remove(path)
			return fmt.Errorf("the projection was not written: %w", err)
		}
		// A closing does not wait for the lock, and may have come in between.
		if shows(root, content) {
			return nil
		}
	}
}

// ProjectionIsCurrent reports whether the projection shows the state as it is now.
func ProjectionIsCurrent(root layout.Root) bool {
	file, err := os.OpenFile(root.Path(layout.Projection), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, 2*controlplane.MaxFileSize))
	return err == nil && shows(root, string(content))
}

func shows(root layout.Root, content string) bool {
	state := root.Reader().State()
	left, limited := Left(state, controlplane.Positive)
	ends := time.Now().Add(left)
	rest, sameGates := strings.CutPrefix(content, upToTime(root, state))
	_, stale, _ := strings.Cut(strings.TrimSuffix(rest, footer), staleKey)
	if written, err := time.Parse(time.RFC3339, stale); limited {
		return sameGates && err == nil && (written.Sub(ends).Abs() < 2*time.Second || left > clock.MaxSpan)
	}
	return sameGates && stale == atReboot
}

// upToTime is the part of the projection that depends on the state alone.
func upToTime(root layout.Root, state *controlplane.State) string {
	output, _ := report.Plain(root, state)
	return output + "BOOT_ID=" + state.BootID.String() + "\n" + timeKey
}
