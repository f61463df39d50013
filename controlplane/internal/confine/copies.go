package confine

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// Where hosts keep the certificates that they trust. As in package x509, the first bundle counts, and all in the folders.
var (
	certificateBundles = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
		"/etc/pki/tls/cacert.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	certificateFolders = []string{"/etc/ssl/certs", "/etc/pki/tls/certs"}
)

// keepCopies fills the network helper's /etc with what it needs of the host's, and keeps that current.
func keepCopies(etc *os.File, withAuthorities bool) {
	keep := func(name string, sources []string, read func() ([]byte, error)) {
		refresh := onChange(sources, unix.Stat, func() error {
			content, err := read()
			if staged := wall.PathIn(etc, name+".new"); err == nil || errors.Is(err, fs.ErrNotExist) {
				if err = os.WriteFile(staged, content, 0o644); err == nil {
					err = os.Rename(staged, wall.PathIn(etc, name))
				}
			}
			return err
		})
		refresh()
		watch.Every(refreshEvery, refresh)
	}
	for _, name := range wall.NameFiles {
		keep(name, []string{"/etc/" + name}, func() ([]byte, error) { return os.ReadFile("/etc/" + name) })
	}
	if withAuthorities {
		keep(helper.Authorities, slices.Concat(certificateBundles, certificateFolders), readAuthorities)
	}
}

// readAuthorities takes only certificates, since a file in those folders may hold a private key too.
func readAuthorities() (list []byte, err error) {
	var content []byte
	for _, bundle := range certificateBundles {
		if content, err = os.ReadFile(bundle); err == nil {
			break
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	files, seen := [][]byte{content}, map[string]bool{}
	for _, folder := range certificateFolders {
		paths, _ := filepath.Glob(folder + "/*")
		for _, path := range paths {
			if target, err := os.Readlink(path); err != nil || filepath.Base(target) != target { // else it is a second name
				content, _ := os.ReadFile(path)
				files = append(files, content)
			}
		}
	}
	for block, rest := pem.Decode(bytes.Join(files, []byte("\n"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)], list = true, append(list, pem.EncodeToMemory(block)...)
		}
	}
	return list, nil
}
