// Package manifest reads and writes SHA256SUMS, in the one spelling that sha256sum writes.
package manifest

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const (
	maxList = 1 << 20
	maxFile = 128 << 20
)

// Manifest maps a path below a folder to its SHA-256.
type Manifest map[string][sha256.Size]byte

// Parse refuses what sha256sum would forgive, so that no changed bit goes unnoticed.
func Parse(content []byte) (Manifest, error) {
	m, number := Manifest{}, 0
	for line := range strings.Lines(string(content)) {
		number++
		spelt, name, _ := strings.Cut(line, "  ")
		name, ended := strings.CutSuffix(name, "\n")
		sum, _ := hex.DecodeString(spelt)
		if len(sum) != sha256.Size || hex.EncodeToString(sum) != spelt || !ended || text.Escape(name, `\`) != name {
			return nil, fmt.Errorf("%s line %d is not a lower-case SHA-256, two spaces, a path and a Unix line end", layout.Checksums, number)
		}
		if _, twice := m[name]; twice || !fs.ValidPath(name) || name == "." {
			return nil, fmt.Errorf("%s line %d names a path twice, or one outside its folder", layout.Checksums, number)
		}
		m[name] = [sha256.Size]byte(sum)
	}
	if len(m) == 0 {
		return nil, errors.New(layout.Checksums + " is empty")
	}
	return m, nil
}

// Load reads a folder's SHA256SUMS.
func Load(folder string) (Manifest, error) {
	content, err := ReadUpTo(filepath.Join(folder, layout.Checksums), maxList, unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	return Parse(content)
}

// Names are the listed paths, sorted.
func (m Manifest) Names() []string { return slices.Sorted(maps.Keys(m)) }

// Bytes is the list as a file.
func (m Manifest) Bytes() []byte {
	var list []byte
	for _, name := range m.Names() {
		list = fmt.Appendf(list, "%x  %s\n", m[name], name)
	}
	return list
}

// Read returns a listed file's bytes only if they match.
func (m Manifest) Read(folder, name string) ([]byte, error) {
	content, err := Read(filepath.Join(folder, name))
	if err == nil && sha256.Sum256(content) != m[name] {
		return nil, fmt.Errorf("%s does not match %s", filepath.Join(folder, name), layout.Checksums)
	}
	return content, err
}

// Unlisted finds the files in a part of the folder that the list does not name.
func (m Manifest) Unlisted(folder, part string) (names []string, err error) {
	err = fs.WalkDir(os.DirFS(folder), part, func(name string, entry fs.DirEntry, err error) error {
		if _, listed := m[name]; err == nil && !entry.IsDir() && !listed && name != layout.Checksums {
			names = append(names, name)
		}
		return err
	})
	return names, err
}

// Read reads a regular file of bounded size, and neither follows a link nor hangs on a FIFO.
func Read(path string) ([]byte, error) { return ReadUpTo(path, maxFile, unix.O_NOFOLLOW) }

// ReadUpTo cannot be held up by a FIFO or an endless file.
func ReadUpTo(path string, limit int64, flags int) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|flags, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, limit>>20)
	}
	content := make([]byte, info.Size())
	_, err = io.ReadFull(file, content)
	return content, err
}
