package confine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
)

// inside is the part of a confinement that lives in the supervisor.
type inside struct {
	helper.Plan
	starting errgroup.Group // the helpers that are not ready yet
}

func (in *inside) build(handed []*os.File, fail func(error)) error {
	defer func() {
		for _, file := range handed {
			_ = file.Close()
		}
	}()
	network, err := helper.Connect(handed[networkLine])
	if err != nil {
		return err
	}
	go watchOver(helper.Network, network, fail)
	if len(handed) > serverRequests {
		if err := in.start(handed[programFile], helper.Servers, fail, handed[serverRequests]); err != nil {
			return err
		}
	}
	bin, err := filepath.EvalSymlinks(in.Root.Path(layout.Bin))
	if err != nil {
		return err
	}
	if err := onHostsThread(func() error { return errors.Join(wall.ProtectInput(), watchFolders(in.Plan, fail)) }); err != nil {
		return err
	}
	serve := func(folders []wall.Folder) error {
		files := []*os.File{handed[fileEvents]}
		for _, f := range folders {
			files = append(files, f.Fuse, f.Backing)
		}
		in.Folders = folders
		return in.start(handed[programFile], helper.Files, fail, files...)
	}
	unbuilt := wall.Wall{Entries: in.Entries, Bin: bin, Network: handed[networkNamespace], Run: handed[runMount], Serve: serve}.Build()
	if err := in.starting.Wait(); err != nil {
		return err
	}
	if unbuilt != nil {
		return fmt.Errorf("cannot build the wall: %w", unbuilt)
	}
	return network.Started()
}

// onHostsThread leaves the caller's locked thread, and with it the agent's namespaces.
func onHostsThread(work func() error) error {
	outcome := make(chan error)
	go func() { outcome <- work() }()
	return <-outcome
}

// start puts a helper in the agent's PID namespace, so that one kill reaches both. A folder's
// server that outlived its agent could keep it from dying.
func (in *inside) start(program *os.File, role helper.Role, fail func(error), files ...*os.File) error {
	return onHostsThread(func() error {
		near, far, err := helper.Pair()
		if err != nil {
			return err
		}
		if _, err := helper.Start(program, role, in.Plan, append([]*os.File{far}, files...)...); err != nil {
			return err
		}
		line, err := helper.Connect(near)
		if err != nil {
			return err
		}
		in.starting.Go(func() error {
			if err := line.AwaitReady(); err != nil {
				return fmt.Errorf("our %s helper did not start: %w", role, err)
			}
			go watchOver(role, line, fail)
			return nil
		})
		return nil
	})
}

func watchOver(role helper.Role, line helper.Line, fail func(error)) {
	if err := line.Watch(); err != nil {
		fail(fmt.Errorf("our %s helper failed: %w", role, err))
	}
}
