// Package tomlfile reads the TOML files that people write. It forgives no unknown key, and each
// error names the file and the line.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// File knows where the keys of a decoded file stand.
type File struct {
	name  string
	lines map[string]int // by key, such as host.0.names
}

// Decode fills a struct, in which only fields with a toml tag are keys.
func Decode[T any](name string, content []byte, into *T) (File, error) {
	f := File{name, map[string]int{}}
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	if stray := bytes.IndexAny(content, "\x00\ufffd"); stray >= 0 { // the second matches any stray byte
		return f, f.onLine(1+bytes.Count(content[:stray], []byte("\n")), "this is not UTF-8 text; save the file as UTF-8")
	}
	if line, err := readKeys(content, reflect.TypeFor[T](), f.lines); err != nil {
		return f, f.onLine(line, err.Error())
	}
	err := toml.Unmarshal(content, into)
	if placed, hasLine := errors.AsType[*toml.DecodeError](err); hasLine {
		line, _ := placed.Position()
		return f, f.onLine(line, strings.TrimPrefix(placed.Error(), "toml: "))
	}
	return f, f.Locate(err)
}

// Line is where a key such as rule.0.needs stands, or else its table. It is 0 if neither is there.
func (f File) Line(key string) int {
	for f.lines[key] == 0 && key != "" {
		key = key[:max(0, strings.LastIndexByte(key, '.'))]
	}
	return f.lines[key]
}

// Locate puts the file before an error, if there is one, and the line and the key if it came through At.
func (f File) Locate(err error) error {
	if err == nil {
		return nil
	}
	mistake, hasKey := errors.AsType[keyError](err)
	if !hasKey {
		return f.onLine(0, err.Error())
	}
	name := strings.TrimRight(mistake.key, ".0123456789")
	return f.onLine(f.Line(mistake.key), name[strings.LastIndexByte(name, '.')+1:]+": "+mistake.Error())
}

func (f File) onLine(line int, message string) error {
	if message = text.Cut(message, 1000); line == 0 {
		return fmt.Errorf("%s: %s", f.name, message)
	}
	return fmt.Errorf("%s line %d: %s", f.name, line, message)
}

type keyError struct {
	key string
	error
}

// At ties an error, if there is one, to a key of the table that is being checked.
func At(key string, err error) error {
	if err == nil {
		return nil
	}
	if inner, nested := errors.AsType[keyError](err); nested {
		return keyError{key + "." + inner.key, inner.error}
	}
	return keyError{key, err}
}

// Each checks the tables of one kind.
func Each[T any](key string, tables []T, check func(*T) error) error {
	for n := range tables {
		if err := check(&tables[n]); err != nil {
			return At(key+"."+strconv.Itoa(n), err)
		}
	}
	return nil
}
