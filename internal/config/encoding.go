package config

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// encoding is how a file's text is stored. kube-apiserver reads UTF-8, and
// UTF-16 that starts with a byte order mark.
type encoding struct {
	bom   string
	utf16 byteOrder // nil for UTF-8
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

var markedEncodings = []encoding{{"\xef\xbb\xbf", nil}, {"\xff\xfe", binary.LittleEndian}, {"\xfe\xff", binary.BigEndian}}

// decode returns a file's text, without its byte order mark.
func decode(data []byte) (string, encoding) {
	for _, enc := range markedEncodings {
		body, ok := bytes.CutPrefix(data, []byte(enc.bom))
		if !ok {
			continue
		}
		if enc.utf16 == nil {
			return string(body), enc
		}
		units := make([]uint16, len(body)/2)
		for i := range units {
			units[i] = enc.utf16.Uint16(body[2*i:])
		}
		return string(utf16.Decode(units)), enc
	}
	return string(data), encoding{}
}

// encode is the inverse of decode.
func (enc encoding) encode(s string) []byte {
	data := []byte(enc.bom)
	if enc.utf16 == nil {
		return append(data, s...)
	}
	for _, unit := range utf16.Encode([]rune(s)) {
		data = enc.utf16.AppendUint16(data, unit)
	}
	return data
}

// lineEnd returns what ends the first line of s.
func lineEnd(s string) string {
	switch i := strings.IndexAny(s, "\r\n"); {
	case i < 0 || s[i] == '\n':
		return "\n"
	case strings.HasPrefix(s[i:], "\r\n"):
		return "\r\n"
	}
	return "\r"
}

// splitLines cuts s after each of YAML's line breaks, so that the lines are
// numbered as its parser numbers them.
func splitLines(s string) []string {
	var lines []string
	start := 0
	for i, r := range s {
		if (r < ' ' || r > '~') && strings.ContainsRune(lineBreaks, r) && !strings.HasPrefix(s[i:], "\r\n") {
			end := i + utf8.RuneLen(r)
			lines, start = append(lines, s[start:end]), end
		}
	}
	if start < len(s) {
		lines = append(lines, s[start:])
	}
	return lines
}

const lineBreaks = "\n\r\u0085\u2028\u2029"

// isBlank reports whether a line holds nothing, or only a comment.
func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

// isJSON reports whether a config's text is JSON, or YAML in JSON's style.
func isJSON(s string) bool { return strings.HasPrefix(strings.TrimLeft(s, " \t\r\n"), "{") }
