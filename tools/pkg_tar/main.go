// Command pkg_tar writes a tar.gz whose bytes depend only on the names, modes and contents given.
//
//	pkg_tar -out FILE [-package_dir DIR] [-checksums NAME] NAME=MODE=SOURCE...
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// fixedTime is the one that rules_pkg uses.
var fixedTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

type file struct {
	mode    int64
	content []byte
}

func main() {
	out := flag.String("out", "", "the file to write")
	packageDir := flag.String("package_dir", "", "the folder that holds every entry")
	checksums := flag.String("checksums", "", "add a list of this name, as sha256sum -c reads it")
	flag.Parse()
	archive, err := pack(flag.Args(), *packageDir, *checksums)
	if err == nil {
		err = os.WriteFile(*out, archive, 0o644)
	}
	if err != nil {
		log.Fatal("pkg_tar: ", err)
	}
}

func pack(specs []string, packageDir, checksums string) ([]byte, error) {
	files, err := load(specs)
	if err != nil {
		return nil, err
	}
	if checksums != "" {
		var list []byte
		for _, name := range slices.Sorted(maps.Keys(files)) {
			list = fmt.Appendf(list, "%x  %s\n", sha256.Sum256(files[name].content), name)
		}
		files[checksums] = file{0o444, list}
	}
	entries := map[string]file{}
	for name, f := range files {
		name = path.Join(packageDir, name)
		entries[name] = f
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			entries[folder+"/"] = file{mode: 0o755}
		}
	}
	return write(entries)
}

func load(specs []string) (map[string]file, error) {
	files := map[string]file{}
	for _, spec := range specs {
		name, rest, _ := strings.Cut(spec, "=")
		octal, source, _ := strings.Cut(rest, "=")
		mode, err := strconv.ParseUint(octal, 8, 12)
		if _, twice := files[name]; err != nil || twice || !fs.ValidPath(name) {
			return nil, fmt.Errorf("%q is not NAME=MODE=SOURCE with a new, relative name and an octal mode", spec)
		}
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		files[name] = file{int64(mode), content}
	}
	return files, nil
}

func write(entries map[string]file) ([]byte, error) {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	writer := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		// The writer takes a name that ends in a slash for a folder. The owner is 0:0.
		entry := entries[name]
		header := &tar.Header{Name: name, Mode: entry.mode, Size: int64(len(entry.content)), ModTime: fixedTime, Format: tar.FormatUSTAR}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(entry.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(writer.Close(), compressor.Close())
	return archive.Bytes(), err
}
