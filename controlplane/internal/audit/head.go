package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

const (
	headFormat  = 1
	maxHeadSize = 16 << 20
)

// ErrHeadLost means that the chain cannot go on until the damage is accepted.
var ErrHeadLost = errors.New("the audit chain's head is lost")

// Checkpoint is a point of the chain: the SHA-256 of the log's first Lines lines.
type Checkpoint struct {
	Lines int64  `json:"lines"`
	Hash  string `json:"sha256"`
}

func (m Checkpoint) String() string { return strconv.FormatInt(m.Lines, 10) + ":" + m.Hash }

// ParseCheckpoint reads N:HASH.
func ParseCheckpoint(s string) (Checkpoint, error) {
	count, sum, _ := strings.Cut(strings.ToLower(strings.TrimSpace(s)), ":")
	lines, countErr := strconv.ParseUint(count, 10, 63)
	if digest, err := hex.DecodeString(sum); err != nil || countErr != nil || len(digest) != sha256.Size {
		return Checkpoint{}, fmt.Errorf("%q is not N:HASH as audit head prints it", s)
	}
	return Checkpoint{int64(lines), sum}, nil
}

// head is the end of the chain, with all that a writer or status needs from the log, so that
// neither has to read it.
type head struct {
	Format int `json:"format"`
	Checkpoint
	Bytes  int64             `json:"bytes"`
	Resume []byte            `json:"sha256_state"` // lets the hash go on where it stopped
	Latest map[string]Record `json:"latest"`       // by WHAT
	Breaks []Record          `json:"accepted_breaks,omitempty"`

	chain hash.Hash
}

func newHead() *head {
	return &head{Format: headFormat, Latest: map[string]Record{}, chain: sha256.New()}
}

// loadHead tells a head that is gone or garbled, which is damage, from one that cannot be read now.
func loadHead(root layout.Root) (*head, error) {
	path := root.Path(layout.Head)
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", ErrHeadLost, path)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxHeadSize))
	if err != nil {
		return nil, err
	}
	h := &head{chain: sha256.New()}
	if json.Unmarshal(content, h) != nil || h.Format != headFormat || h.Latest == nil || h.Bytes < 0 ||
		h.chain.(encoding.BinaryUnmarshaler).UnmarshalBinary(h.Resume) != nil || sumOf(h.chain) != h.Hash {
		return nil, fmt.Errorf("%w: %s is garbled or from a later release", ErrHeadLost, path)
	}
	return h, nil
}

func (h *head) save(root layout.Root) (err error) {
	h.Hash = sumOf(h.chain)
	if h.Resume, err = h.chain.(encoding.BinaryMarshaler).MarshalBinary(); err != nil {
		return err
	}
	content, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return durable.Replace(root.Path(layout.Head), append(content, '\n'), layout.FileMode(layout.Head))
}

// advance takes in the log up to end. It only ever adds to the hash, so damage before the head
// stays damage.
func (h *head) advance(log io.ReaderAt, end int64) error {
	return eachBlock(log, h.Bytes, end, func(block []byte) error {
		h.hash(block, int64(bytes.Count(block, newline)))
		for line := range bytes.Lines(block) {
			record, ok := ParseLine(string(line))
			switch _, isGate := layout.GateOf(record.What); {
			case !ok || !record.isWhole():
			case isGate || record.What == WhatInstall || record.What == WhatMarker:
				if h.Latest[record.What] = record; record.What == controlplane.EmergencyStop.File() && record.New == controlplane.Off.String() {
					delete(h.Latest, WhatMarker)
				}
			case record.What == WhatAccept:
				h.addBreak(record)
			}
		}
		return nil
	})
}

func (h *head) hash(block []byte, lines int64) {
	_, _ = h.chain.Write(block)
	h.Bytes, h.Lines = h.Bytes+int64(len(block)), h.Lines+lines
}

func (h *head) addBreak(record Record) {
	if !slices.Contains(h.Breaks, record) {
		h.Breaks = append(h.Breaks, record)
	}
}

func sumOf(chain hash.Hash) string { return hex.EncodeToString(chain.Sum(nil)) }

// Head is the end of the sealed log, to be kept off the host.
func Head(root layout.Root) (Checkpoint, error) {
	h, err := loadHead(root)
	if err != nil {
		return Checkpoint{}, err
	}
	return h.Checkpoint, nil
}

// Latest is the last record about each state file, the install and the present stop's marker, by WHAT.
// It reads only the lines after the head, or the whole log if the head is lost.
func Latest(root layout.Root) (map[string]Record, error) {
	h, err := loadHead(root)
	if err != nil {
		h = newHead()
	}
	log, size, err := openLog(root, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return h.Latest, nil
	} else if err != nil {
		return h.Latest, err
	}
	defer func() { _ = log.Close() }()
	return h.Latest, h.advance(log, max(size, h.Bytes))
}
