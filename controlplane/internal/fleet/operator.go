package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
)

// patience is how long a command waits for etcd, and a stop for the hosts.
const patience = 5 * time.Second

func sender() string {
	machine, _ := os.Hostname()
	return audit.Who() + "@" + machine
}

func newOrder(cleared bool, why string) string {
	return encode(order{Cleared: cleared, Who: sender(), Why: cut(why, audit.MaxReason), When: time.Now().UTC()})
}

// Stop sets the fleet stop, and returns its revision. A slow member may carry out its copy of the
// request after a clearing, so a second key, which a clearing leaves alone, tells a repeat.
func (c *Cluster) Stop(why string) (int64, error) {
	value, get := newOrder(false, why), etcd.OpGet(c.lastStopKey())
	isRepeat := etcd.Compare(etcd.Value(c.lastStopKey()), "=", value)
	set := []etcd.Op{etcd.OpPut(c.stopKey(), value), etcd.OpPut(c.lastStopKey(), value), get}
	response, err := c.do(patience, etcd.OpTxn([]etcd.Cmp{isRepeat}, []etcd.Op{get}, set))
	if err != nil {
		return 0, err
	}
	return only(response, len(response.Responses)-1).GetModRevision(), nil
}

// Clear ends the stop that it finds, and never a later one. It returns that stop, if there was one.
func (c *Cluster) Clear(why string) (*fleetnote.Stop, error) {
	get := etcd.OpGet(c.stopKey())
	response, err := c.do(patience, etcd.OpTxn(nil, []etcd.Op{get}, nil))
	if err != nil {
		return nil, err
	}
	found := only(response, 0)
	if found != nil && stopIn(found) == nil {
		return nil, nil
	}
	isSame := etcd.Compare(etcd.ModRevision(c.stopKey()), "=", found.GetModRevision())
	response, err = c.do(patience, etcd.OpTxn([]etcd.Cmp{isSame}, []etcd.Op{etcd.OpPut(c.stopKey(), newOrder(true, why))}, []etcd.Op{get}))
	if err != nil {
		return nil, err
	} else if later := stopIn(only(response, 0)); later != nil {
		return nil, fmt.Errorf("another stop came meanwhile, and stands, by %s", later)
	}
	return stopIn(found), nil
}

// Forget empties a host's key. A follower would take a removed one for a restore.
func (c *Cluster) Forget(host string) error {
	known := etcd.Compare(etcd.Version(c.hostKey(host)), ">", 0)
	response, err := c.do(patience, etcd.OpTxn([]etcd.Cmp{known}, []etcd.Op{etcd.OpPut(c.hostKey(host), "")}, nil))
	if err == nil && !response.Succeeded {
		return fmt.Errorf("no host %q has followed this fleet", host)
	}
	return err
}

// Status is the fleet at one revision.
type Status struct {
	Stop         *fleetnote.Stop
	StopRevision int64
	Hosts        []Host // sorted by name
	revision     int64
}

// Status reads the stop and every host.
func (c *Cluster) Status() (Status, error) { return c.status(patience) }

func (c *Cluster) status(within time.Duration) (Status, error) {
	response, err := c.do(within, etcd.OpTxn(nil, []etcd.Op{etcd.OpGet(c.stopKey()), etcd.OpGet(c.hostKey(""), etcd.WithPrefix())}, nil))
	if err != nil {
		return Status{}, err
	} else if len(response.Responses) != 2 {
		return Status{}, errors.New("etcd gave half an answer")
	}
	stop := only(response, 0)
	s := Status{Stop: stopIn(stop), StopRevision: stop.GetModRevision(), revision: response.Header.GetRevision()}
	for _, key := range response.Responses[1].GetResponseRange().GetKvs() {
		if len(key.Value) > 0 {
			s.Hosts = append(s.Hosts, c.hostIn(key))
		}
	}
	return s, nil
}

// Await returns every host's last word, once all have confirmed a stop and know the outcome of
// each on_close, or the time is up.
func (c *Cluster) Await(stop int64) ([]Host, error) {
	deadline, hosts, waiting := time.Now().Add(patience), map[string]Host{}, map[string]bool{}
	hear := func(host Host) {
		if hosts[host.Name].Confirms(stop) && !host.Confirms(stop) {
			return // the copy of an older report, by way of a slow member
		}
		if hosts[host.Name], waiting[host.Name] = host, true; host.Confirms(stop) && !host.Sending {
			delete(waiting, host.Name)
		}
	}
	// The list is read again each second, since a watch can hang in silence.
	for listed := false; !listed || len(waiting) > 0 && time.Now().Before(deadline); listed = true {
		s, err := c.status(time.Until(deadline))
		if err != nil && !listed {
			return nil, err
		}
		for _, host := range s.Hosts {
			hear(host)
		}
		if err != nil || len(waiting) == 0 {
			break
		}
		ctx, cancel := context.WithTimeout(context.Background(), min(time.Second, time.Until(deadline)))
		for news := range c.members[c.answered.Load()].Watch(ctx, c.hostKey(""), etcd.WithPrefix(), etcd.WithRev(s.revision+1)) {
			for _, event := range news.Events {
				if len(event.Kv.GetValue()) > 0 {
					hear(c.hostIn(event.Kv))
				}
			}
			if len(waiting) == 0 {
				cancel()
			}
		}
		<-ctx.Done()
		cancel()
	}
	return slices.SortedFunc(maps.Values(hosts), func(a, b Host) int { return strings.Compare(a.Name, b.Name) }), nil
}
