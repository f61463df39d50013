package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func source(t *testing.T, mode os.FileMode, modified time.Time) string {
	path := filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(path, []byte("abc"), mode))
	require.NoError(t, os.Chtimes(path, modified, modified))
	return path
}

func TestBytesDependOnlyOnNamesModesAndContents(t *testing.T) {
	one, other := source(t, 0o600, time.Unix(1, 0)), source(t, 0o777, time.Now())
	first, err := pack([]string{"bin/x=0755=" + one, "a=0444=" + one}, "top", "SUMS")
	require.NoError(t, err)
	second, err := pack([]string{"a=0444=" + other, "bin/x=0755=" + other}, "top", "SUMS")
	require.NoError(t, err)
	require.Equal(t, first, second)

	plain, err := gzip.NewReader(bytes.NewReader(first))
	require.NoError(t, err)
	var listing []string
	reader := tar.NewReader(plain)
	for header, err := reader.Next(); err != io.EOF; header, err = reader.Next() {
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.True(t, header.ModTime.Equal(fixedTime))
		listing = append(listing, fmt.Sprintf("%v %d:%d %s %s", header.FileInfo().Mode(), header.Uid, header.Gid, header.Name, content))
	}
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	require.Equal(t, []string{
		"drwxr-xr-x 0:0 top/ ",
		"-r--r--r-- 0:0 top/SUMS " + abc + "  a\n" + abc + "  bin/x\n",
		"-r--r--r-- 0:0 top/a abc",
		"drwxr-xr-x 0:0 top/bin/ ",
		"-rwxr-xr-x 0:0 top/bin/x abc",
	}, listing)
}

func TestBadEntriesAreRefused(t *testing.T) {
	path := source(t, 0o600, time.Now())
	for _, specs := range [][]string{{"a=rw=" + path}, {"../a=0644=" + path}, {"a=0644=" + path, "a=0644=" + path}, {"a=0644=" + path + "x"}} {
		_, err := pack(specs, "", "")
		require.Error(t, err, specs)
	}
}
