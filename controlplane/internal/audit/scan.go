package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// blockSize bounds memory at any size of log. No record of ours comes near it.
const blockSize = 64 << 10

var newline = []byte("\n")

// openLog refuses anything but a regular file: a link to /dev/null would swallow records.
func openLog(root layout.Root, flags int) (*os.File, int64, error) {
	file, err := os.OpenFile(root.Path(layout.Log), flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, layout.FileMode(layout.Log))
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", file.Name())
	}
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}

// eachBlock passes on the bytes from start to end in blocks of whole lines. A block lacks its
// line end only if it is the torn last line or part of a line longer than a block.
func eachBlock(log io.ReaderAt, start, end int64, take func(block []byte) error) error {
	reader := bufio.NewReaderSize(io.NewSectionReader(log, start, end-start), int(min(blockSize, end-start)))
	for {
		block, err := reader.Peek(reader.Size())
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(block) == 0 {
			return nil
		}
		if last := bytes.LastIndexByte(block, '\n'); last >= 0 {
			block = block[:last+1]
		}
		if err := take(block); err != nil {
			return err
		}
		_, _ = reader.Discard(len(block))
	}
}

func endsInsideLine(log io.ReaderAt, size int64) (bool, error) {
	if size == 0 {
		return false, nil
	}
	var last [1]byte
	_, err := log.ReadAt(last[:], size-1)
	return last[0] != '\n', err
}
