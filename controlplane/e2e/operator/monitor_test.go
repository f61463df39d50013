package operator_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestFollowKeepsTheProjectionAndTheLogUpToDate(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	follower := rig.Start(t, h.Command("controlctl", "refresh", "--follow")...)
	projected := func(line string) {
		rig.Until(t, line, func() bool {
			content, _ := os.ReadFile(h.Path("status/latest.txt"))
			return strings.Contains(string(content), line)
		})
	}
	h.Ctl("grant", "save", "--for", "3s", "--why", "x").OK()
	projected("SAVE_EFFECTIVE=OFF")
	rig.Until(t, "the record of the expiry", func() bool { return strings.HasSuffix(story(t, h, "save_execution"), "(expired)") })
	h.Type("trading_execution", "OFF")
	follower.Await("recorded outside changes to trading")
	require.NoError(t, os.Remove(h.Path("status/latest.txt")))
	projected("TRADING_EFFECTIVE=OFF")
}

func TestMetricsPassPromtool(t *testing.T) {
	rig.NeedTool(t, "promtool")
	h := rig.Granted(t)
	h.Ctl("grant", "save", "--for", "1h", "--why", "\"}\n").OK()
	h.Ctl("revoke", "trading").OK()
	rig.Feed(t, h.Ctl("status", "--prometheus").OK("control_plane_emergency_stop 0\n", `gate_open{gate="save_execution"} 1`,
		`gate_open{gate="trading_execution"} 0`, `remaining_seconds{gate="save_execution"} 35`), "promtool", "check", "metrics").OK()
	h.Ctl("stop").OK()
	rig.Feed(t, h.Ctl("status", "--prometheus").OK("control_plane_emergency_stop 1\n"), "promtool", "check", "metrics").OK()
}

func metric(t *testing.T, metrics, name string) time.Time {
	match := regexp.MustCompile(`(?m)^control_plane_` + name + ` (\S+)$`).FindStringSubmatch(metrics)
	require.NotNil(t, match, metrics)
	seconds, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return time.UnixMilli(int64(seconds * 1000))
}

func TestACopyOfTheStateSaysFromWhenOnItIsStale(t *testing.T) {
	h := rig.Granted(t)
	require.Contains(t, rig.Read(t, h.Path("status/latest.txt")), "\nSTALE_AFTER=reboot\n")
	require.NotContains(t, h.Ctl("status", "--prometheus").OK(), "\ncontrol_plane_stale_after")
	h.Ctl("grant", "save", "--for", "3h", "--why", "x").OK()
	before := time.Now()
	h.Ctl("grant", "trading", "--for", "1h", "--why", "x").OK()
	metrics := h.Ctl("status", "--prometheus").OK()
	stale, err := time.Parse(time.RFC3339, regexp.MustCompile(`STALE_AFTER=(.*)`).FindStringSubmatch(rig.Read(t, h.Path("status/latest.txt")))[1])
	require.NoError(t, err)
	for _, when := range []time.Time{
		stale.Add(-time.Hour), metric(t, metrics, "stale_after_timestamp_seconds").Add(-time.Hour), metric(t, metrics, "generated_timestamp_seconds"),
	} {
		require.WithinRange(t, when, before.Add(-2*time.Second), time.Now().Add(time.Second))
	}

	// A limit that is moved by hand leaves every line but that one true.
	h.Type("trading_execution", rig.Grant(t))
	h.Ctl("doctor").Exits(1, "projection is stale")
}

func TestFollowKeepsAMetricsFileThatTheAlertsFit(t *testing.T) {
	rig.NeedTool(t, "promtool")
	h := rig.Granted(t)
	h.Ctl("grant", "save", "--for", "1h", "--why", "x").OK()
	elsewhere := filepath.Join(rig.TempDir(t), "gates.prom")
	rig.Start(t, h.Command("controlctl", "refresh", "--follow")...)
	rig.Start(t, h.Command("controlctl", "refresh", "--follow", "--metrics", elsewhere)...)
	await := func(line string) (metrics string) {
		for _, path := range []string{h.Path("status/metrics.prom"), elsewhere} {
			rig.Until(t, line, func() bool {
				content, _ := os.ReadFile(path)
				metrics = string(content)
				return strings.Contains(metrics, "\ncontrol_plane_"+line+"\n")
			})
		}
		return metrics
	}
	metrics := await("audit_log_verifies 1")
	rig.Feed(t, metrics, "promtool", "check", "metrics").OK()
	rig.Run(t, rig.As(t, rig.Stranger, "cat", h.Path("status/metrics.prom"))...).OK("emergency_stop 0")
	for _, name := range regexp.MustCompile(`control_plane_\w+`).FindAllString(rig.Read(t, h.Path("share/prometheus/alerts.yml")), -1) {
		require.Contains(t, metrics, "# TYPE "+name+" ")
	}
	h.Ctl("stop").OK()
	await("emergency_stop 1")
	rig.Run(t, "sh", "-ec", `chattr -a "$1"; printf 1 | dd of="$1" conv=notrunc`, "sh", h.LogPath()).OK()
	await("audit_log_verifies 0")
}

func TestTheAlertRulesFireAndClear(t *testing.T) {
	rig.NeedTool(t, "promtool")
	folder := rig.TempDir(t)
	rig.Run(t, "cp", rig.Shared().Path("share/prometheus/alerts.yml"), "testdata/alerts_test.yml", folder).OK()
	rig.Run(t, "promtool", "test", "rules", folder+"/alerts_test.yml").OK("SUCCESS")
}

func TestWhatCannotBeReadDoesNotPassForNothingOwed(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	h.Ctl("status", "--json").OK(`"problems":[]`)
	h.Ctl("status", "--prometheus").OK("\ncontrol_plane_problems 0\n")
	rig.Write(t, h.Path("state/.owed"), "no folder")
	const unknown = "cannot tell whether an on_close is owed"
	h.Ctl("status", "--json").OK(`"problems":["` + unknown)
	h.Ctl("status", "--prometheus").OK("\ncontrol_plane_problems 1\n")
	h.Ctl("revoke", "trading").OK(unknown)
	h.Ctl("stop").OK(unknown)
}
