package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// editBlockList edits a list whose items start with dashes, by whole lines.
func (ed *editor) editBlockList(list *yaml.Node, first *newItem, drop []bool) bool {
	for i, item := range list.Content {
		start, end, ok := ed.itemLines(item)
		if !ok {
			return false
		}
		if i == 0 && first != nil {
			// A comment directly above the old top item stays with it.
			above := start
			for above > 0 && strings.HasPrefix(ed.lines[above-1], indentOf(ed.lines[start])+"#") {
				above--
			}
			ed.replace(ed.starts[above], ed.starts[above], ed.blockItem(*first, start, end))
		}
		for line := start; drop[i] && line < end; line++ {
			if !isBlank(ed.lines[line]) {
				ed.replace(ed.starts[line], ed.starts[line+1], "")
			}
		}
	}
	return true
}

// itemLines returns the range of line indexes from an item's dash to the next
// line that is not indented beyond it.
func (ed *editor) itemLines(item *yaml.Node) (start, end int, ok bool) {
	start = min(item.Line, len(ed.lines)) - 1
	for start >= 0 && !startsItem(ed.lines[start]) {
		start--
	}
	if start < 0 {
		return 0, 0, false
	}
	depth := len(indentOf(ed.lines[start]))
	end = start + 1
	for end < len(ed.lines) && (isBlank(ed.lines[end]) || len(indentOf(ed.lines[end])) > depth) {
		end++
	}
	return start, end, true
}

func startsItem(line string) bool { return strings.HasPrefix(strings.TrimLeft(line, " "), "-") }

// blockItem writes item with the indentation of the one on lines start to end.
func (ed *editor) blockItem(item newItem, start, end int) string {
	margin := indentOf(ed.lines[start])
	dash := "- "
	if rest := ed.lines[start][len(margin)+1:]; !isBlank(rest) {
		dash = "-" + strings.Repeat(" ", len(indentOf(rest)))
	}
	pad := func(s string) string { return strings.Repeat(" ", len(s)) }
	var lines []string
	if item.wholeProvider {
		// The neighbour shows how far fields are indented, and lists below them.
		body := slices.DeleteFunc(slices.Clone(ed.lines[start+1:end]), isBlank)
		fields := margin + pad(dash) + "  "
		if len(body) > 0 && len(indentOf(body[0])) > len(margin+dash) {
			fields = pad(indentOf(body[0]))
		}
		lines = append(lines, margin+dash+string(item.Key.Provider)+":", fields+"keys:")
		margin = fields + "  "
		if i := slices.IndexFunc(body, startsItem); i >= 0 && len(indentOf(body[i])) >= len(fields) {
			margin = indentOf(body[i])
		}
	}
	lines = append(lines, margin+dash+"name: "+scalar(item.Key.Name), margin+pad(dash)+"secret: "+scalar(item.secret.reveal()))
	return strings.Join(lines, ed.eol) + ed.eol
}
