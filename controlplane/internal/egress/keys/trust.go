package keys

import (
	"crypto/x509"
	"io/fs"
	"os"
	"sync"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
)

// authorities follows the host's list, which package x509 would read only once.
type authorities struct {
	mutex sync.Mutex
	read  fs.FileInfo
	roots *x509.CertPool
}

var trusted = authorities{roots: x509.NewCertPool()}

func (a *authorities) pool() *x509.CertPool {
	const path = "/etc/" + helper.Authorities
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if now, err := os.Stat(path); err == nil && (a.read == nil || !now.ModTime().Equal(a.read.ModTime())) {
		if list, err := os.ReadFile(path); err == nil {
			a.read, a.roots = now, x509.NewCertPool()
			a.roots.AppendCertsFromPEM(list)
		}
	}
	return a.roots
}
