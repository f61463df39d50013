// Package text keeps users' text from acting on a terminal or a shell.
package text

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// IsControl reports whether r can end a line, drive a terminal or reorder the text around it.
func IsControl(r rune) bool {
	return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' ||
		'\u202a' <= r && r <= '\u202e' || '\u2066' <= r && r <= '\u2069'
}

// Escape spells control characters and stray bytes as Go does, and the ASCII characters in
// also as \xNN. All other text stays readable.
func Escape(s, also string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case IsControl(r) || r == utf8.RuneError && size == 1 || r == '\\' && strings.ContainsRune(also, r):
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		case strings.ContainsRune(also, r):
			out.WriteString(`\x` + strconv.FormatInt(int64(r), 16))
		default:
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// Line makes s safe to show as part of one line.
func Line(s string) string { return Escape(s, "") }

// Lines makes a message of several lines safe to show.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// Cut shortens s to at most limit bytes without splitting a character.
func Cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	end := limit
	for end > max(0, limit-utf8.UTFMax) && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end]
}

// ShellWord quotes s, if it has to, so that a shell reads it as one word.
func ShellWord(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@+,"
	if s != "" && strings.Trim(s, plain) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Quote spells s as a JSON string.
func Quote(s string) string { return strings.TrimSuffix(JSONLine(s), "\n") }

// JSONLine encodes a value that cannot fail to encode. It escapes the control characters that the encoder leaves.
func JSONLine[T any](value T) string {
	encoded, _ := json.Marshal(value)
	var out strings.Builder
	for _, r := range string(encoded) + "\n" {
		if r > '~' && IsControl(r) {
			out.WriteString(`\u` + strconv.FormatInt(0x10000+int64(r), 16)[1:])
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
