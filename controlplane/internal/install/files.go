package install

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/manifest"
)

// stageFiles writes each file that differs beside its place. It returns their staged paths, by name.
func (i *installer) stageFiles() (map[string]string, error) {
	i.sweep()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(i.content)), func(name string) bool {
		return slices.Contains(configuration, name) && !isMissing(i.Root, name)
	})
	staged := map[string]string{}
	var writers errgroup.Group // their waits for the disk overlap
	for _, name := range names {
		if !isInPlace(i.Root, name, i.content[name]) {
			path := durable.StagedName(filepath.Dir(i.Root.Path(name)))
			staged[name] = path
			writers.Go(func() error { return durable.Create(path, i.content[name], layout.FileMode(name)) })
		}
	}
	return staged, writers.Wait()
}

// sweep removes what is staged, but not where others write without the lock.
func (i *installer) sweep() {
	for _, folder := range i.folders {
		if folder != layout.State && folder != layout.Status && folder != layout.Activity {
			durable.Sweep(i.Root.Path(folder), 0)
		}
	}
}

// installedFiles takes a list that is missing or garbled for an empty one.
func installedFiles(root layout.Root) (manifest.Manifest, error) {
	listed, err := manifest.Load(string(root))
	if _, unreadable := errors.AsType[*fs.PathError](err); !unreadable || errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return listed, err
}

func isInPlace(root layout.Root, name string, want []byte) bool {
	have, err := manifest.Read(root.Path(name))
	return err == nil && bytes.Equal(have, want) && !differs(root.Path(name), layout.FileMode(name))
}

// commit renames, so that a running program keeps its old file. SHA256SUMS comes last: until
// then, the old one tells a rerun what to remove.
func (i *installer) commit(staged map[string]string, earlier manifest.Manifest) error {
	for _, name := range slices.Sorted(maps.Keys(staged)) {
		if name == layout.Checksums {
			continue
		} else if err := os.Rename(staged[name], i.Root.Path(name)); err != nil {
			return err
		}
	}
	// Only what an earlier release listed is removed. Any other file is the operator's.
	for _, name := range earlier.Names() {
		if _, stays := i.shipped[name]; stays || !isShipped(name) {
			continue
		}
		for ; !slices.Contains(i.folders, name); name = path.Dir(name) { // and each folder that this leaves empty
			if err := os.Remove(i.Root.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTEMPTY) {
				return err
			}
		}
	}
	var folders []string
	for _, folder := range i.folders {
		folders = append(folders, i.Root.Path(folder))
	}
	err := durable.Sync(folders...)
	if list, differs := staged[layout.Checksums]; err == nil && differs {
		err = os.Rename(list, i.Root.Path(layout.Checksums))
	}
	return cmp.Or(err, durable.Sync(string(i.Root), filepath.Dir(string(i.Root))))
}
