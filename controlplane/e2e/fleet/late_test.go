package fleet_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// slowMember passes requests on to a real member, and keeps a copy of the first.
type slowMember struct {
	pb.UnimplementedKVServer
	member pb.KVClient
	first  atomic.Pointer[pb.TxnRequest]
}

func (m *slowMember) Txn(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	m.first.CompareAndSwap(nil, request)
	return m.member.Txn(ctx, request)
}

// putSlowMemberFirst makes it the operator's only endpoint.
func (l *lab) putSlowMemberFirst() *slowMember {
	network, err := os.Open(l.network)
	require.NoError(l.t, err)
	pair, err := tls.LoadX509KeyPair(l.path("operator.pem"), l.path("operator.key"))
	require.NoError(l.t, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(rig.Read(l.t, l.path("ca.pem"))))
	client, err := grpc.NewClient("passthrough:///10.0.0.1:2379", grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(_ context.Context, address string) (conn net.Conn, err error) {
			err = rig.Within(network, func() (err error) { conn, err = net.Dial("tcp", address); return err })
			return conn, err
		}))
	require.NoError(l.t, err)

	var listener net.Listener
	require.NoError(l.t, rig.Within(network, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	slow, server := &slowMember{member: pb.NewKVClient(client)}, grpc.NewServer()
	pb.RegisterKVServer(server, slow)
	go func() { _ = server.Serve(listener) }()
	l.t.Cleanup(func() {
		server.Stop()
		_, _ = client.Close(), network.Close()
	})
	rig.Write(l.t, l.path("operator.toml"), `endpoints = ["http://`+listener.Addr().String()+`"]`)
	return slow
}

func TestACopyOfAStopThatLandsAfterItsClearingChangesNothing(t *testing.T) {
	l := newLab(t)
	slow := l.putSlowMemberFirst()
	l.fleet("stop", "once").Exits(3, "FLEET STOP SET")
	l.fleet("clear", "--why", "test").OK("once")
	_, err := slow.member.Txn(t.Context(), slow.first.Load())
	require.NoError(t, err)
	l.fleet("status").OK("No fleet stop")
	l.fleet("stop", "once").Exits(3, "FLEET STOP SET")
	l.fleet("status").OK("STOPPED")
}
