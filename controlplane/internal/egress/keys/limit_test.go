package keys

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// failing has an outcome for each Accept.
type failing struct {
	net.Listener
	outcomes []error
}

func (f *failing) Accept() (_ net.Conn, err error) {
	err, f.outcomes = f.outcomes[0], f.outcomes[1:]
	return nil, err
}

// Package http would close the listener for good.
func TestAnAPIOutlastsAShortageOfMemory(t *testing.T) {
	listener := &limited{Listener: &failing{outcomes: []error{unix.ENOMEM, unix.ENOBUFS, nil, net.ErrClosed}}}
	_, err := listener.Accept()
	require.NoError(t, err)
	_, err = listener.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
}
