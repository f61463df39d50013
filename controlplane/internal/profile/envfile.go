package profile

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const maxKeyFile = 64 << 10

// readRootsFile reads a file that only root can change or swap. Root reads it for others, so a
// file that someone else could choose would hand them any secret on the host.
func readRootsFile(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(fmt.Errorf("%s is not a regular file", path), err)
	}
	if err := RequireRootsAlone(path); err != nil {
		return "", err
	}
	content, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if len(content) > maxKeyFile {
		return "", fmt.Errorf("%s has more than 64 KiB", path)
	}
	return strings.TrimPrefix(string(content), "\ufeff"), err
}

// RequireRootsAlone refuses a path unless it, and each folder and link on the way, is root's to change.
func RequireRootsAlone(path string) error {
	for _, step := range wayTo(path, []string{"/"})[1:] {
		var stat unix.Stat_t
		if err := unix.Lstat(step, &stat); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case stat.Uid != 0:
			return fmt.Errorf("%s belongs to uid %d; keep the file where only root can change it, such as in /etc", step, stat.Uid)
		case stat.Mode&0o022 != 0 && kind != unix.S_IFLNK && (kind != unix.S_IFDIR || stat.Mode&unix.S_ISVTX == 0):
			return fmt.Errorf("group or others can write %s; mend that with chmod go-w", step)
		}
	}
	_, err := os.Stat(path) // links may go round in a circle
	return err
}

// readEnvFile reads NAME=value lines, if there is a path. Nothing is expanded, and no error quotes a line.
func readEnvFile(path string) (variables []string, err error) {
	if path == "" {
		return nil, nil
	}
	content, err := readRootsFile(path)
	for number, line := range settings(content) {
		name, value, isPair := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		quoted := strings.IndexAny(value, `"'`) == 0
		switch {
		case !isPair || !isVariable(name) || strings.ContainsAny(value, "\x00\r"):
			return nil, fmt.Errorf("%s line %d is not NAME=value in UTF-8", path, number)
		case quoted && (len(value) < 2 || !strings.HasSuffix(value, value[:1])) || !quoted && strings.Contains(value, " #"):
			return nil, fmt.Errorf("%s line %d: close the quote on this line, and give a comment a line of its own", path, number)
		case quoted:
			value = value[1 : len(value)-1]
		}
		variables = append(variables, name+"="+value)
	}
	return variables, err
}

// settings yields the lines that are neither empty nor a comment, trimmed and with their numbers.
func settings(content string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for n, line := range strings.Split(content, "\n") {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !yield(n+1, line) {
				return
			}
		}
	}
}

func isVariable(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == ""
}
