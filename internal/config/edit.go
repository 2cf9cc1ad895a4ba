package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// editor collects changes to a config's text. Encoding the parsed tree again
// would be simpler, but would lay out the whole file anew.
type editor struct {
	text    string
	enc     encoding
	eol     string
	lines   []string
	starts  []int // the offset of each line, and then that of the end
	splices []splice
}

// splice replaces text[start:end].
type splice struct {
	start, end int
	with       string
}

// newItem is a list item to be written: a key, or a provider with that one key.
type newItem struct {
	Entry
	wholeProvider bool
}

func newEditor(s string, enc encoding) *editor {
	ed := &editor{text: s, enc: enc, eol: lineEnd(s), lines: splitLines(s), starts: []int{0}}
	for i, line := range ed.lines {
		ed.starts = append(ed.starts, ed.starts[i]+len(line))
	}
	return ed
}

// turnBlock makes the changes of t, whose entries are at places.
func (ed *editor) turnBlock(root *yaml.Node, t turn, places []place) bool {
	dropKeys := make([][]bool, places[len(places)-1].item+1)
	providers := make([]Provider, len(dropKeys))
	for j, at := range places {
		dropKeys[at.item], providers[at.item] = append(dropKeys[at.item], t.drop[j]), at.provider
	}
	newProvider := &newItem{t.fresh, true}
	dropItems := make([]bool, len(dropKeys))
	for i, drop := range dropKeys {
		var newKey *newItem
		if i == 0 && providers[0] == t.fresh.Key.Provider {
			newKey, newProvider = &newItem{Entry: t.fresh}, nil
		}
		if newKey == nil && !slices.Contains(drop, false) {
			dropItems[i] = true
			continue
		}
		keys, _ := find(root, fmt.Sprintf("%s.%s.keys", providerField(t.block, i), providers[i]))
		if !ed.editList(keys, newKey, drop) {
			return false
		}
	}
	list, _ := find(root, fmt.Sprintf("resources[%d].providers", t.block))
	return ed.editList(list, newProvider, dropItems)
}

// editList puts first, if there is one, at the top of a list, and removes the
// items that drop marks. The top item goes only if there is a first.
func (ed *editor) editList(list *yaml.Node, first *newItem, drop []bool) bool {
	switch {
	case first == nil && !slices.Contains(drop, true):
		return true
	case list == nil || list.Kind != yaml.SequenceNode || len(list.Content) != len(drop):
		return false
	case list.Style&yaml.FlowStyle != 0:
		return ed.editFlowList(list, first, drop)
	}
	return ed.editBlockList(list, first, drop)
}

func (ed *editor) replace(start, end int, with string) {
	ed.splices = append(ed.splices, splice{start, end, with})
}

// result returns the edited file. An edit goes by layout and can be fooled, so it
// counts only if it parses to exactly the keys of want, and no two changes collide. The
// same change twice is no collision: aliases lead several blocks to one list.
func (ed *editor) result(want []Block) (*File, bool) {
	slices.SortFunc(ed.splices, func(a, b splice) int {
		return cmp.Or(a.start-b.start, a.end-b.end, strings.Compare(a.with, b.with))
	})
	var b strings.Builder
	done := 0
	for _, s := range slices.Compact(ed.splices) {
		if s.start < done {
			return nil, false
		}
		b.WriteString(ed.text[done:s.start])
		b.WriteString(s.with)
		done = s.end
	}
	edited, err := Parse(ed.enc.encode(b.String() + ed.text[done:]))
	return edited, err == nil && sameBlocks(edited.blocks, want)
}

// indentOf returns the white space that a line starts with.
func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }
