package config

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Reader is a key that is to read a resource.
type Reader struct {
	Resource string
	Entry
}

// WithReaders returns f with each reader after the keys that its resource has, so no
// write key changes. The same readers in the same order give the same bytes.
//
// A static key or identity is added to the text. For a KMS, a resource that f does not
// name, or a layout that cannot be edited, the file is written anew, without its comments.
func (f *File) WithReaders(readers []Reader) (*File, error) {
	want := slices.Clone(f.blocks)
	for _, r := range readers {
		if ShapeOf(want).Reads(r.Resource, r.Key) {
			continue
		}
		i := BlockOf(want, r.Resource)
		if i < 0 {
			want = append(want, Block{Resources: []string{r.Resource}, Entries: []Entry{{Key: Plaintext}, r.Entry}})
			continue
		}
		want[i].Entries = append(slices.Clip(want[i].Entries), r.Entry)
	}
	if sameBlocks(want, f.blocks) {
		return f, nil
	}
	if edited, ok := f.appendEntries(want); ok {
		return edited, nil
	}
	return Render(want)
}

// appendEntries edits the text towards want, and reports false if its layout does not allow that.
func (f *File) appendEntries(want []Block) (*File, bool) {
	s, enc := decode(f.Bytes())
	if !isJSON(s) && !strings.HasSuffix(s, "\n") {
		s += lineEnd(s)
	}
	root, _ := parseTree(s)
	ed := newEditor(s, enc)
	for i, b := range f.blocks {
		added := want[i].Entries[len(b.Entries):]
		if len(added) == 0 {
			continue
		}
		list, _ := find(root, fmt.Sprintf("resources[%d].providers", i))
		isKMS := func(e Entry) bool { return e.Key.Provider.IsKMS() }
		if list == nil || len(list.Content) == 0 || slices.ContainsFunc(added, isKMS) || !ed.appendProviders(list, added) {
			return nil, false
		}
	}
	return ed.result(want)
}

func (ed *editor) appendProviders(list *yaml.Node, added []Entry) bool {
	last := list.Content[len(list.Content)-1]
	if list.Style&yaml.FlowStyle != 0 {
		return ed.appendFlowProviders(last, added)
	}
	start, end, ok := ed.itemLines(last)
	if !ok {
		return false
	}
	for isBlank(ed.lines[end-1]) && end > start+1 {
		end--
	}
	var with strings.Builder
	for _, e := range added {
		if e.Key == Plaintext {
			with.WriteString(indentOf(ed.lines[start]) + "- identity: {}" + ed.eol)
		} else {
			with.WriteString(ed.blockItem(newItem{e, true}, start, end))
		}
	}
	ed.replace(ed.starts[end], ed.starts[end], with.String())
	return true
}

func (ed *editor) appendFlowProviders(last *yaml.Node, added []Entry) bool {
	start := ed.offset(last)
	end, _, ok := flowItemEnd(ed.text, start)
	if !ok {
		return false
	}
	var with strings.Builder
	for _, e := range added {
		if e.Key == Plaintext {
			with.WriteString(`, {"identity": {}}`)
		} else {
			item, separator := ed.flowItem(newItem{e, true}, last, start, end)
			with.WriteString(separator + item)
		}
	}
	ed.replace(end, end, with.String())
	return true
}
