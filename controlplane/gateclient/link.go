package gateclient

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"time"
)

// link is one connection to the server.
type link struct {
	*net.UnixConn
	replies *bufio.Reader
}

func dial(socket string) (*link, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	return &link{conn, bufio.NewReaderSize(conn, MaxLine+1)}, nil
}

func (l *link) exchange(request string, deadline time.Time) (Verdict, error) {
	if err := l.SetDeadline(deadline); err != nil {
		return Verdict{}, err
	}
	if request != "" {
		// A server that turns a connection away says why first, so read even if this fails.
		_, _ = l.Write([]byte(request))
	}
	line, err := l.replies.ReadSlice('\n')
	if err != nil {
		return Verdict{}, err
	}
	if string(line) == Allowed {
		return Verdict{Allow: true}, nil
	}
	return parseDenial(line)
}

func parseDenial(line []byte) (Verdict, error) {
	var verdict Verdict
	if json.Unmarshal(line, &verdict) != nil || verdict.Allow || verdict.Cause == "" {
		return Verdict{}, errors.New("broken reply")
	}
	return verdict, nil
}
