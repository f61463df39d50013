package hosts

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// Each such connection would take up one of the agent's 1,024 for as long as its gates stay open.
func TestAConnectionThatTheAgentGaveUpEndsThoughItsServerHangs(t *testing.T) {
	w := newWorld(t, host("203.0.113.1", "7496", "global"))
	rig.NeedTool(t, "ss")
	hung, a := w.net.Listen("203.0.113.1:7496"), w.start()
	halfClosed := func() (client, server net.Conn) {
		client, server = a.dial("203.0.113.1:7496"), accept(t, hung)
		require.NoError(t, client.(*net.TCPConn).CloseWrite())
		_, err := io.ReadAll(server)
		require.NoError(t, err)
		return client, server
	}
	patient, slow := halfClosed()
	impatient, _ := halfClosed()
	raw, _ := impatient.(*net.TCPConn).SyscallConn()
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_LINGER2, 1) }) // not the usual minute
	require.NoError(t, impatient.Close())
	rig.Until(t, "our end of it to close", func() bool {
		time.Sleep(100 * time.Millisecond)
		return strings.Count(rig.Run(t, w.net.Command("ss", "-Htnp", "dst", "203.0.113.1")...).OK(), "pid=") == 1
	})
	_, _ = io.WriteString(slow, "late")
	require.NoError(t, slow.Close())
	answer, err := io.ReadAll(patient)
	require.NoError(t, err)
	require.Equal(t, "late", string(answer))
}
