package rig

import (
	"io"
	"math"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// output collects a stream in a nameless file. A pipe would have to be given up some time after
// the command's end, and a test that stalled for that long would lose what was still in it.
type output struct {
	mutex sync.Mutex
	file  *os.File
	text  []byte
}

func newOutput(t testing.TB) *output {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND) // several processes write
	require.NoError(t, err)
	return &output{file: os.NewFile(uintptr(fd), "output")}
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	more, _ := io.ReadAll(io.NewSectionReader(o.file, int64(len(o.text)), math.MaxInt32)) // none once it is closed
	o.text = append(o.text, more...)
	return string(o.text)
}

// close keeps the text.
func (o *output) close() {
	_ = o.String()
	_ = o.file.Close()
}
