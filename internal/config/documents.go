package config

import (
	"errors"
	"io"
	"regexp"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2" // the parser that upstream uses
)

// ignoredText finds content after the first YAML document, which upstream
// never reads.
func (h hazards) ignoredText() *Error {
	if isPlainJSON(h.Bytes()) {
		return nil
	}
	lines := splitLines(h.text)
	if isOneDocument(lines) || !continues(h.text) {
		return nil
	}
	e := &Error{
		Line:  len(lines),
		Cause: "kube-apiserver reads only the first YAML document, and would ignore the second one that starts here",
		Hint:  `put all blocks in one "resources" list, and check the indentation`,
	}
	// The first line that makes the file continue is where the rest starts.
	for low := 1; low < e.Line && len(h.text) <= maxBisected; {
		if mid := (low + e.Line) / 2; continues(strings.Join(lines[:mid], "")) {
			e.Line = mid
		} else {
			low = mid + 1
		}
	}
	return e
}

var fieldAtMargin = regexp.MustCompile(`^[a-zA-Z]+:`)

// isOneDocument settles the usual case without a parse: a mapping that starts
// at the margin can be ended only by a marker or a directive.
func isOneDocument(lines []string) bool {
	started := false
	for _, line := range lines {
		switch {
		case isBlank(line), !started && strings.TrimSpace(line) == "---":
		case !started && !fieldAtMargin.MatchString(line):
			return false
		case strings.HasPrefix(line, "---"), strings.HasPrefix(line, "..."), line[0] == '%':
			return false
		default:
			started = true
		}
	}
	return true
}

// continues reports whether anything but empty documents follows the first.
func continues(s string) bool {
	dec := yamlv2.NewDecoder(strings.NewReader(s))
	if dec.Decode(new(presence)) != nil {
		return false
	}
	for {
		var found presence
		if err := dec.Decode(&found); err != nil || found {
			return !errors.Is(err, io.EOF)
		}
	}
}

// presence notes that a document is not null, without expanding its aliases.
type presence bool

func (p *presence) UnmarshalYAML(func(any) error) error {
	*p = true
	return nil
}
