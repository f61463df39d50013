package main

import (
	"fmt"
	"os"
	"strings"
)

// readNotes returns the text under the changelog's "## VERSION" heading. A date may follow the version.
func readNotes(path, version string) (string, error) {
	changelog, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("read the changelog: %w", err)
	}
	var section strings.Builder
	var inSection, inCode bool
	for line := range strings.Lines(string(changelog)) {
		if strings.HasPrefix(line, "```") {
			inCode = !inCode
		}
		if title, isHeading := strings.CutPrefix(line, "## "); isHeading && !inCode {
			if inSection {
				break
			}
			firstWord, _, _ := strings.Cut(strings.TrimSpace(title), " ")
			inSection = firstWord == version
		} else if inSection {
			section.WriteString(line)
		}
	}
	notes := strings.TrimSpace(section.String())
	if notes == "" {
		return "", fmt.Errorf("%s has no text under a heading \"## %s\"", path, version)
	}
	return notes, nil
}
