package fleet

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
)

// beatsPerSilence is how often a follower proves its link within one silence.
const beatsPerSilence = 5

// listen passes on each new value of the stop's key from one member, for ever. A watch only brings
// speed: it proves nothing. A nil key says that one has begun, and may have missed something.
func (c *Cluster) listen(member *etcd.Client, news chan<- *mvccpb.KeyValue) {
	// The client's own watch resumes where it was, and after a restore waits there in silence.
	watches := pb.NewWatchClient(member.ActiveConnection())
	fromNow := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(c.stopKey())}}}
	for ; ; time.Sleep(time.Second) {
		ctx, cancel := context.WithCancel(context.Background())
		stream, err := watches.Watch(ctx, grpc.WaitForReady(true))
		if err == nil {
			err = stream.Send(fromNow)
		}
		for err == nil {
			var response *pb.WatchResponse
			if response, err = stream.Recv(); err != nil || response.Canceled {
				break
			} else if response.Created {
				news <- nil
			}
			for _, event := range response.Events {
				news <- event.Kv
			}
		}
		cancel()
	}
}

// echo is etcd's answer to a report.
type echo struct {
	sent       time.Duration // uptime
	seen       fleetnote.Seen
	stop       *mvccpb.KeyValue
	held       Host // the report that this one replaced
	err        error
	agentsLeft bool
}

// beat reads the stop and writes the report in one step. It takes a write to prove that a stop
// could be written: over its quota, etcd still answers reads.
func (c *Cluster) beat(report Report) echo {
	key, sent := c.hostKey(c.Host), controlplane.Uptime()
	steps := []etcd.Op{etcd.OpGet(c.stopKey()), etcd.OpGet(key), etcd.OpPut(key, encode(report))}
	txn, err := c.do(max(c.Silence/beatsPerSilence, time.Second), etcd.OpTxn(nil, steps, nil))
	if err != nil {
		return echo{err: err}
	}
	seen := seenAs(fleetnote.Seen{Cluster: txn.Header.GetClusterId(), Reported: txn.Header.GetRevision()}, only(txn, 0))
	return echo{sent: sent, seen: seen, stop: only(txn, 0), held: c.hostIn(only(txn, 1)), agentsLeft: report.Left != ""}
}
