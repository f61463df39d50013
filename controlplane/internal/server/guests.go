package server

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// guests are the open connections, by user, oldest first.
type guests struct {
	limits Limits
	mutex  sync.Mutex
	byUser map[uint32][]*net.UnixConn
	total  int
}

// admit turns away a user who is at the cap. If the whole server is full, the user who holds
// the most gives up a connection, so that a newcomer is always answered.
func (g *guests) admit(conn *net.UnixConn) (leave func(), err error) {
	uid, err := peerUID(conn)
	if err != nil {
		return nil, err
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if len(g.byUser[uid]) >= g.limits.PerUser {
		return nil, fmt.Errorf("this user has %d connections open; close one", g.limits.PerUser)
	}
	if g.total >= g.limits.Total {
		var heaviest uint32
		for user, conns := range g.byUser {
			if len(conns) > len(g.byUser[heaviest]) {
				heaviest = user
			}
		}
		g.remove(heaviest, g.byUser[heaviest][0])
	}
	g.byUser[uid], g.total = append(g.byUser[uid], conn), g.total+1
	return func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		g.remove(uid, conn)
	}, nil
}

func (g *guests) remove(uid uint32, conn *net.UnixConn) {
	at := slices.Index(g.byUser[uid], conn)
	if at < 0 {
		return
	}
	_ = conn.Close()
	if g.byUser[uid], g.total = slices.Delete(g.byUser[uid], at, at+1), g.total-1; len(g.byUser[uid]) == 0 {
		delete(g.byUser, uid)
	}
}

func peerUID(conn *net.UnixConn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = cmp.Or(controlErr, err); err != nil {
		return 0, err
	}
	return peer.Uid, nil
}
