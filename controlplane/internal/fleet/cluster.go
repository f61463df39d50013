package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// firstPatience is how long a member has before the next is asked as well. It doubles each time.
const firstPatience = 250 * time.Millisecond

// Cluster has a client for each member. One client for all would wait on a member that hangs.
type Cluster struct {
	*Config
	members  []*etcd.Client
	answered atomic.Int64 // the member that answered last
}

// Connect takes the install's settings, unless a file is named. It sends nothing yet.
func Connect(root layout.Root, file string) (*Cluster, error) {
	config, err := readConfig(root, file)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Config: config}
	c.answered.Store(rand.Int64N(int64(len(config.Endpoints))))
	redial := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: config.Silence / beatsPerSilence}
	for _, endpoint := range config.Endpoints {
		member, err := etcd.New(etcd.Config{
			Endpoints: []string{endpoint}, TLS: config.tls, Logger: zap.NewNop(), MaxUnaryRetries: 1,
			DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second,
			DialOptions: []grpc.DialOption{
				grpc.WithNoProxy(), grpc.WithChainUnaryInterceptor(failAtOnce),
				grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 5 * time.Second}),
			},
		})
		if err != nil {
			return nil, err
		}
		c.members = append(c.members, member)
	}
	c.members[c.answered.Load()].ActiveConnection().Connect()
	return c, nil
}

// failAtOnce gets the cause of a failed connection, which the client would turn into a timeout.
func failAtOnce(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

// do asks one member after another, and returns the first answer. A transaction may so be carried
// out twice, or late. Every read is linearizable, so an answer proves a quorum.
func (c *Cluster) do(within time.Duration, txn etcd.Op) (*etcd.TxnResponse, error) {
	type answer struct {
		etcd.OpResponse
		member int
		err    error
	}
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	answers, failures := make(chan answer), make([]error, len(c.members))
	first, patience, next := int(c.answered.Load()), firstPatience, time.NewTimer(0)
	for asked := 0; ; {
		select {
		case <-next.C:
			member := (first + asked) % len(c.members)
			go func() {
				response, err := c.members[member].Do(ctx, txn)
				select {
				case answers <- answer{response, member, err}:
				case <-ctx.Done():
				}
			}()
			next.Reset(patience)
			asked, patience = asked+1, patience*2
		case a := <-answers:
			if a.err == nil {
				c.answered.Store(int64(a.member))
				return a.Txn(), nil
			} else if refusal := c.refusal(a.err); refusal != nil {
				return nil, refusal
			} else if !errors.Is(a.err, context.DeadlineExceeded) {
				failures[a.member] = a.err
			}
			if patience = max(patience/2, firstPatience); asked < len(c.members) {
				next.Reset(0)
			}
		case <-ctx.Done():
			return nil, c.silent(failures)
		}
	}
}

// refusal words the errors that every member would give.
func (c *Cluster) refusal(err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrNoSpace):
		return errors.New("etcd is over its space quota, and takes no stop; compact and defragment it, and disarm the alarm")
	case errors.Is(err, rpctypes.ErrPermissionDenied), errors.Is(err, rpctypes.ErrUserEmpty):
		return fmt.Errorf("etcd says permission denied: this certificate's user has no role for that below %s; "+
			"stop, clear and forget need an operator's, and follow that of host %s", c.Prefix, c.Host)
	}
	return nil
}

func (c *Cluster) silent(failures []error) error {
	var causes []string
	for n, err := range failures {
		causes = append(causes, c.Endpoints[n]+": "+status.Convert(cmp.Or(err, errors.New("no answer"))).Message())
	}
	return errors.New("no quorum of etcd answered (" + strings.Join(causes, "; ") + ")")
}
