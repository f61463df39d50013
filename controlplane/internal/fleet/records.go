package fleet

import (
	"cmp"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const maxName, maxLeft = 200, 1000

// The stop's key is never removed, so its version counts every stop and every clearing.
func (c *Config) stopKey() string            { return c.Prefix + "stop" }
func (c *Config) lastStopKey() string        { return c.Prefix + "last-stop" }
func (c *Config) hostKey(host string) string { return c.Prefix + "hosts/" + host }

// order is the value of the stop's key.
type order struct {
	Cleared bool      `json:"cleared"`
	Who     string    `json:"who"`
	Why     string    `json:"why"`
	When    time.Time `json:"when"`
}

// stopIn takes anything but a proper clearing for a stop. A key that was never written is none.
func stopIn(key *mvccpb.KeyValue) *fleetnote.Stop {
	var o order
	if key.GetVersion() == 0 {
		return nil
	} else if json.Unmarshal(key.Value, &o) != nil {
		o = order{Why: "unreadable: " + string(key.Value)}
	}
	if o.Cleared {
		return nil
	}
	return &fleetnote.Stop{Who: cut(cmp.Or(o.Who, "unknown"), maxName), Why: cut(cmp.Or(o.Why, "no reason given"), audit.MaxReason)}
}

func cut(s string, limit int) string { return text.Cut(strings.ToValidUTF8(s, "\ufffd"), limit) }

// Report is the value of a host's key. That of a forgotten host is empty.
type Report struct {
	Follower  string    `json:"follower"`
	When      time.Time `json:"when"` // by the host's clock
	SilenceMS int64     `json:"silence_ms"`
	Obeyed    int64     `json:"obeyed"` // the revision of the last order that it has acted on
	Stopped   bool      `json:"stopped"`
	Open      string    `json:"open,omitzero"`
	Left      string    `json:"left,omitzero"`    // what keeps it from confirming a stop
	Owed      string    `json:"owed,omitzero"`    // each on_close that has not gone through
	Sending   bool      `json:"sending,omitzero"` // one of those, just now
}

func encode[T order | Report](record T) string {
	encoded, _ := json.Marshal(record, jsontext.AllowInvalidUTF8(true))
	return string(encoded)
}

// Host is what etcd knows of one host. A report that cannot be read is the zero Report.
type Host struct {
	Name string
	Report
	revision int64
}

func (c *Config) hostIn(key *mvccpb.KeyValue) Host {
	host := Host{Name: strings.TrimPrefix(string(key.GetKey()), c.hostKey("")), revision: key.GetModRevision()}
	if json.Unmarshal(key.GetValue(), &host.Report) != nil {
		host.Report = Report{}
	}
	return host
}

// Confirms reports whether the host has obeyed the stop of this revision, and has no agent left.
func (h Host) Confirms(stop int64) bool {
	return h.revision > stop && h.Obeyed >= stop && h.Stopped && h.Left == ""
}

// only is the key that a transaction's nth step has read, or nil.
func only(response *etcd.TxnResponse, n int) *mvccpb.KeyValue {
	if 0 <= n && n < len(response.Responses) {
		for _, key := range response.Responses[n].GetResponseRange().GetKvs() {
			return key
		}
	}
	return nil
}
