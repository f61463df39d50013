// Package install puts a release in place and takes it away. It never opens a gate.
package install

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/manifest"
)

// release is an unpacked tarball, held in memory, so that the bytes that were checked are the
// bytes that get installed.
type release struct {
	content map[string][]byte // all that an install gets
	shipped manifest.Manifest // what an install owns; etc/ is the operator's
	folders []string          // each after its parent
}

func loadRelease(folder string) (release, error) {
	listed, err := manifest.Load(folder)
	if err != nil {
		return release{}, err
	}
	unlisted, err := listed.Unlisted(folder, ".")
	if err != nil {
		return release{}, err
	}
	if len(unlisted) > 0 {
		return release{}, fmt.Errorf("%s/%s is not listed in %s; if it is yours, move it out", folder, unlisted[0], layout.Checksums)
	}
	for _, name := range []string{layout.Controlctl, layout.Declarations, layout.ToolMap} {
		if _, ok := listed[name]; !ok {
			return release{}, fmt.Errorf("%s/%s does not list %s", folder, layout.Checksums, name)
		}
	}
	r := release{content: map[string][]byte{}, shipped: manifest.Manifest{}}
	var readers errgroup.Group // hashing takes every core
	var mutex sync.Mutex
	for name, sum := range listed {
		readers.Go(func() error {
			content, err := listed.Read(folder, name)
			mutex.Lock()
			defer mutex.Unlock()
			if isShipped(name) {
				r.content[name], r.shipped[name] = content, sum
			} else if slices.Contains(configuration, name) { // with a default, to compare the operator's with
				r.content[name], r.content[defaultOf(name)], r.shipped[defaultOf(name)] = content, content, sum
			}
			return err
		})
	}
	err = readers.Wait()
	r.content[layout.Checksums], r.folders = r.shipped.Bytes(), layout.FoldersFor(r.shipped.Names())
	return r, err
}

// configuration is installed once, and is the operator's from then on.
var configuration = []string{layout.Declarations, layout.ToolMap}

func defaultOf(name string) string { return layout.Defaults + "/" + path.Base(name) }

func isShipped(name string) bool {
	return name == layout.Readme || strings.HasPrefix(name, layout.Bin+"/") || strings.HasPrefix(name, layout.Share+"/")
}
