package keys

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestABrokerThatMovesAndChangesItsAuthorityIsFollowed(t *testing.T) {
	const name = "paper-api.alpaca.markets"
	s := start(t, cancelling).grant()
	s.server.SetKeepAlivesEnabled(false)
	ask := func() string { return s.ask("GET /v2/account", "") }
	require.Contains(t, ask(), "200")

	other := rig.NewNetwork(t)
	moved := tls.NewListener(s.network.Listen("203.0.113.9:443"), other.TLS(name))
	go func() { _ = s.server.Serve(moved) }()
	trusted, hosts := rig.Read(t, s.network.CA), strings.TrimSuffix(s.network.CA, "ca.pem")+"hosts"
	rig.Write(t, hosts, "203.0.113.9 "+name+"\n")
	refused := func() bool { return strings.Contains(ask(), "unknown authority") }
	rig.Until(t, "the new address", refused)

	rig.Write(t, s.network.CA, trusted+rig.Read(t, other.CA))
	rig.Until(t, "the new authority", func() bool { return strings.HasPrefix(ask(), "200") })
	s.revoke()
	s.awaitRecord(`"sent"`)
	rig.Write(t, s.network.CA, trusted)
	rig.Until(t, "the end of the trust", refused)
}
