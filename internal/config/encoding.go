package config

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	textencoding "golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// encoding is how a file's text is stored. kube-apiserver reads UTF-8, and
// UTF-16 that starts with a byte order mark.
type encoding struct {
	bom     string
	charset textencoding.Encoding
}

// encodings ends with the one that fits any file. UTF-8 is passed through as it
// is, so that its faults can be found.
var encodings = []encoding{
	{"\xef\xbb\xbf", textencoding.Nop},
	{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	{"", textencoding.Nop},
}

// decode returns a file's text, without its byte order mark.
func decode(data []byte) (string, encoding) {
	enc := encodings[slices.IndexFunc(encodings, func(enc encoding) bool { return bytes.HasPrefix(data, []byte(enc.bom)) })]
	text, _ := enc.charset.NewDecoder().Bytes(data[len(enc.bom):]) // what is malformed is replaced
	return string(text), enc
}

// encode is the inverse of decode.
func (enc encoding) encode(s string) []byte {
	body, _ := enc.charset.NewEncoder().String(s) // UTF-16 has every character
	return []byte(enc.bom + body)
}

// Text returns a file that a person has saved, in any encoding that a config may have.
func Text(data []byte) string {
	text, _ := decode(data)
	return text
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
