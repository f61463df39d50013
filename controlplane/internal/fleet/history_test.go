package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
)

func TestOnlyAnUnbrokenHistoryPasses(t *testing.T) {
	key := func(created, changed, version int64) fleetnote.Seen {
		return fleetnote.Seen{Cluster: 1, Reported: 50, Created: created, Changed: changed, Version: version}
	}
	for name, c := range map[string]struct {
		before, now fleetnote.Seen
		held        int64
		want        string
	}{
		"the first contact":        {fleetnote.Seen{}, key(10, 20, 4), 0, ""},
		"nothing new":              {key(10, 20, 4), key(10, 20, 4), 50, ""},
		"a report that came twice": {key(10, 20, 4), key(10, 20, 4), 51, ""},
		"a clearing":               {key(10, 20, 3), key(10, 60, 4), 50, ""},
		"the key's first write":    {key(0, 0, 0), key(60, 60, 1), 50, ""},
		"a stop and a clearing":    {key(10, 20, 4), key(10, 61, 6), 50, missed},
		"the first such pair":      {key(0, 0, 0), key(60, 61, 2), 50, missed},
		"a removal":                {key(10, 20, 4), key(0, 0, 0), 50, missed},
		"a key made anew":          {key(10, 10, 1), key(60, 61, 2), 50, missed},
		"one of the same version":  {key(10, 11, 2), key(60, 61, 2), 50, missed},
		"an older report":          {key(10, 20, 4), key(10, 20, 4), 49, wentBack},
		"an older order":           {key(10, 55, 5), key(10, 20, 4), 50, wentBack},
		"another cluster":          {key(0, 0, 0), fleetnote.Seen{Cluster: 2}, 50, otherCluster},
	} {
		require.Equal(t, c.want, breakIn(c.before, c.now, c.held), name)
	}
}

func TestAConfirmationIsAboutThisStop(t *testing.T) {
	require.True(t, Host{Report: Report{Obeyed: 7, Stopped: true}, revision: 8}.Confirms(7))
	for _, host := range []Host{
		{Report: Report{Obeyed: 6, Stopped: true}, revision: 8},
		{Report: Report{Obeyed: 99, Stopped: true}, revision: 6}, // from before a restore
		{Report: Report{Obeyed: 7}, revision: 8},
		{Report: Report{Obeyed: 7, Stopped: true, Left: "agent"}, revision: 8},
	} {
		require.False(t, host.Confirms(7), host)
	}
}

// Hosts are upgraded one by one, so these values must keep their meaning.
func TestTheValuesInEtcdKeepTheirMeaning(t *testing.T) {
	key := func(value string) *mvccpb.KeyValue {
		return &mvccpb.KeyValue{Key: []byte("/hosts/alpha"), Value: []byte(value), Version: 1, ModRevision: 8}
	}
	require.Equal(t, &fleetnote.Stop{Who: "alice@ops", Why: "drill"}, stopIn(key(`{"cleared":false,"who":"alice@ops","why":"drill","when":"2027-01-02T09:00:00Z"}`)))
	require.Nil(t, stopIn(key(`{"cleared":true,"who":"alice@ops","why":"over","when":"2027-01-02T09:00:00Z"}`)))
	host := (&Config{Prefix: "/"}).hostIn(key(`{"follower":"A","when":"2027-01-02T09:00:00Z","silence_ms":30000,"obeyed":7,"stopped":true}`))
	require.True(t, host.Name == "alpha" && host.SilenceMS == 30000 && host.Confirms(7), host)
	host = (&Config{Prefix: "/"}).hostIn(key(`{"obeyed":7,"stopped":true,"owed":"broker","sending":true}`))
	require.True(t, host.Owed == "broker" && host.Sending && host.Confirms(7), host)
}
