package config

import (
	"encoding/json"
	"errors"
	"regexp"
	"sort"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// explainDecoding says why upstream's decoder refused data.
func explainDecoding(data []byte) *Error {
	s := Text(data)
	return blameStrayCharacter(s, firstFault(s, isPlainJSON(data)))
}

// ExplainSyntax says why any file is not valid YAML, without quoting it. It is nil if it is.
func ExplainSyntax(data []byte) error {
	s := Text(data)
	if _, err := firstDocument(s); err != nil {
		return blameStrayCharacter(s, explainYAML(s, err))
	}
	return nil
}

// blameStrayCharacter returns another error if e's line, or the one before it, has one of
// strayCharacters. The parser's own error for those points to the wrong cause.
func blameStrayCharacter(s string, e *Error) *Error {
	lines := splitLines(s)
	for n := max(1, e.Line-1); n <= min(e.Line, len(lines)); n++ {
		for _, stray := range strayCharacters {
			if !isBlank(lines[n-1]) && stray.pattern.MatchString(lines[n-1]) && (stray.inJSON || !isJSON(s)) {
				return &Error{Line: n, Field: e.Field, Cause: stray.cause, Hint: stray.hint}
			}
		}
	}
	return e
}

// strayCharacters come with text that is pasted, and most cannot be seen.
var strayCharacters = []struct {
	pattern     *regexp.Regexp
	inJSON      bool
	cause, hint string
}{
	{regexp.MustCompile(`[\x{a0}\x{200b}\x{202f}\x{feff}]`), true, "the line has a no-break or zero-width space, as text copied from a web page does", "type the line's spaces again"},
	{regexp.MustCompile("^ *```"), true, "the line is a Markdown code fence", "remove it, and the one at the other end"},
	{regexp.MustCompile(`^\s*//`), true, `neither YAML nor JSON has "//" comments`, "remove the line"},
	{regexp.MustCompile(`^ *\t`), false, "a tab is used for indentation", "indent with spaces"},
}

func firstFault(s string, plainJSON bool) *Error {
	if strings.Contains(s, "\x00") {
		return &Error{
			Line:  lineAt(s, strings.IndexByte(s, 0)),
			Cause: "the file has a zero byte: it is damaged, not text, or UTF-16 with no byte order mark",
			Hint:  "save it as UTF-8",
		}
	}
	root, err := parseTree(s)
	// Behind a byte order mark, JSON is read as YAML, which forgives more.
	if plainJSON || (isJSON(s) && err != nil) {
		if err := explainJSON(s); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	if err := checkDocument(root); err != nil {
		return err
	}
	return &Error{Line: root.Line, Cause: "kube-apiserver cannot decode this file", Hint: compareHint}
}

const compareHint = `compare it with a file that "keyturn init" writes`

// isPlainJSON reports whether upstream gives data to its JSON parser.
func isPlainJSON(data []byte) bool { return utilyaml.IsJSONBuffer(data) }

// lineAt returns the number of the line that holds s[offset].
func lineAt(s string, offset int) int { return max(1, len(splitLines(s[:min(offset+1, len(s))]))) }

func explainJSON(s string) *Error {
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(s), new(json.RawMessage)))
	if !ok {
		return nil
	}
	e := &Error{
		Line:  lineAt(s, int(syntax.Offset)-1),
		Cause: `the file starts with "{", but is not valid JSON`,
		Hint:  "look for a missing or extra comma, quote or bracket; JSON has no comments",
	}
	switch text := syntax.Error(); {
	case strings.Contains(text, "unexpected end"):
		e.Cause, e.Hint = "the JSON ends before all its brackets are closed", "the file may have been cut short: deliver it again"
	case strings.Contains(text, "after top-level value"):
		e.Cause, e.Hint = "there is more text after the end of the JSON", "keep one JSON object, with all blocks in its \"resources\" list"
	}
	return e
}

const wildcardHint = `put quotes around a value that starts with "*", such as '*.*'`

// yamlFaults translates the parser's errors, which can quote the file. The
// first whose phrase the error holds applies.
var yamlFaults = []struct{ phrase, cause, hint string }{
	{"unknown anchor", `a value starts with "*", but no anchor has that name`, wildcardHint},
	{"alphabetic or numeric", `a value starts with "*" or "&", but is no alias or anchor`, wildcardHint},
	{"tab character", "a tab is used for indentation", "indent with spaces"},
	{"cannot start any token", "a tab, or a character such as @, ` or %, is where a field or value should start", "indent with spaces, and put quotes around such a value"},
	{"UTF-8", "the text is not valid UTF-8", "save the file as UTF-8"},
	{"Unicode", "the text holds an invalid Unicode character", "save the file as UTF-8"},
	{"control characters", "the text holds a control character", "type the line again, and save the file as UTF-8"},
	{"end of stream", "a quote is never closed", "close it, or deliver the file again if it was cut short"},
	{"document indicator", "a quote is never closed", "close it"},
	{"escape", `a backslash between double quotes starts no valid escape`, "use single quotes"},
	{"expected ':'", "a field has no colon after its name, or no space after the colon", `write it as "name: value", with the value on one line`},
	{"expected ',' or", "a bracket is never closed, or a comma is missing inside it", `check the brackets; if this is a template's "{{ }}", render it first`},
	{"mapping values are not allowed", "a field is indented wrongly, or the line above has no colon", "line it up with the fields beside it, and check the line above"},
	{"expected key", "the line does not line up with the fields above it", "check the indentation of this line and the one above"},
	{"'-' indicator", "the line does not line up with the list above it", `check its indentation, and that each item starts with "- "`},
	{"sequence entries are not allowed", "a list item does not start its line", `put each "- " on a line of its own`},
	{"incompatible YAML", "kube-apiserver reads only YAML 1.1", "remove the %YAML line"},
	{"max depth", "the file is nested thousands of levels deep", compareHint},
}

// maxBisected bounds the files that are parsed repeatedly to find a line.
const maxBisected = 128 << 10

func explainYAML(s string, err error) *Error {
	e := &Error{Cause: "the file is not valid YAML", Hint: "check this line's indentation, quotes and punctuation"}
	for _, fault := range yamlFaults {
		if strings.Contains(err.Error(), fault.phrase) {
			e.Cause, e.Hint = fault.cause, fault.hint
			break
		}
	}
	// The parser names no line for some faults, and for others that of the
	// enclosing block. The shortest start of the file that fails alike is exact.
	if len(s) <= maxBisected {
		lines := splitLines(s)
		e.Line = 1 + sort.Search(len(lines)-1, func(i int) bool {
			_, again := firstDocument(strings.Join(lines[:i+1], ""))
			return again != nil && again.Error() == err.Error()
		})
	}
	return e
}
