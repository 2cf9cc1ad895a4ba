package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// editFlowList edits a list in brackets: JSON, or YAML's flow style.
func (ed *editor) editFlowList(list *yaml.Node, first *newItem, drop []bool) bool {
	previousEnd, previousComma := 0, 0
	for i, item := range list.Content {
		start := ed.offset(item)
		end, next, ok := flowItemEnd(ed.text, start)
		if !ok {
			return false
		}
		switch {
		case i == 0 && first != nil:
			with, separator := ed.flowItem(*first, item, start, end)
			if drop[0] {
				ed.replace(start, end, with)
			} else {
				ed.replace(start, start, with+separator)
			}
		case drop[i] && strings.Contains(ed.text[previousEnd:start], "#"):
			ed.replace(previousComma, previousComma+1, "")
			ed.replace(start, end, "")
		case drop[i]:
			ed.replace(previousEnd, end, "")
		}
		previousEnd, previousComma = end, next
	}
	return true
}

// offset returns where a node starts, or the end of the text if it is not in it. A node's
// column counts characters.
func (ed *editor) offset(n *yaml.Node) int {
	if n.Line > len(ed.lines) {
		return len(ed.text)
	}
	column := 1
	for i := range ed.lines[n.Line-1] {
		if column == n.Column {
			return ed.starts[n.Line-1] + i
		}
		column++
	}
	return len(ed.text)
}

// flowItemEnd returns the end of the list item at s[start], and the offset of
// the comma or bracket that follows it.
func flowItemEnd(s string, start int) (end, next int, ok bool) {
	depth := 0
	last := byte(',') // of the item so far
	for i := start; i < len(s); i++ {
		switch c := s[i]; {
		case c <= ' ':
			continue
		case c == '#' && s[i-1] <= ' ':
			for i < len(s) && s[i] != '\n' && s[i] != '\r' {
				i++
			}
			continue
		case depth == 0 && (c == ',' || c == ']'):
			return end, i, end > start
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case (c == '"' || c == '\'') && strings.IndexByte("{[,:'", last) >= 0:
			for i++; i < len(s) && s[i] != c; i++ {
				if c == '"' && s[i] == '\\' {
					i++
				}
			}
		}
		end, last = i+1, s[min(i, len(s)-1)]
	}
	return 0, 0, false
}

// flowItem writes item like its neighbour at text[start:end], and returns it
// with what should come between the two.
func (ed *editor) flowItem(item newItem, neighbour *yaml.Node, start, end int) (with, separator string) {
	// Names and base64 hold nothing that JSON and Go quote differently.
	with = fmt.Sprintf(`{"name": %q, "secret": %q}`, item.Key.Name, item.secret.reveal())
	provider := `{%q: {"keys": [%s]}}`
	fields := pairsOf(neighbour)
	quoted := len(fields) > 0 && fields[0].key.Style&yaml.DoubleQuotedStyle != 0
	if !quoted {
		with, provider = fmt.Sprintf("{name: %s, secret: %s}", scalar(item.Key.Name), scalar(item.secret.reveal())), "{%s: {keys: [%s]}}"
	}
	if item.wholeProvider {
		with = fmt.Sprintf(provider, item.Key.Provider, with)
	}

	before := ed.text[ed.starts[neighbour.Line-1]:start]
	margin := indentOf(before)
	separator = ", "
	switch lines := splitLines(ed.text[start:end]); {
	case quoted && len(lines) > 1:
		var b bytes.Buffer
		_ = json.Indent(&b, []byte(with), margin, strings.TrimPrefix(indentOf(lines[1]), margin)) // with is valid JSON
		with = strings.ReplaceAll(b.String(), "\n", ed.eol)
	case quoted && !strings.Contains(lines[0], `": `):
		with, separator = strings.ReplaceAll(with, " ", ""), ","
	}
	if before == margin {
		separator = "," + ed.eol + margin
	}
	return with, separator
}
