package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// RotateOptions says how to rotate a file's keys.
type RotateOptions struct {
	// Provider is that of the new keys. If it is set, every block that has a key
	// gets a new one. If it is empty, a block keeps its write key's provider,
	// and is left alone if that is a KMS or identity.
	Provider Provider
	// Keep is how many of a block's previous keys stay, counting from the top.
	// A KMS provider counts as one, and identity always stays.
	Keep int
}

// Rotate returns f with a fresh write key in each block, and the new keys.
// Blocks that shared a key share its successor. If there is nothing to rotate,
// it returns f itself and no keys.
//
// Only the text of the keys that come and go is touched, so the file keeps its
// format, its layout and every comment that is not on a dropped line.
func (f *File) Rotate(opts RotateOptions) (*File, []Key, error) {
	if opts.Provider != "" {
		if err := checkStatic(opts.Provider); err != nil {
			return nil, nil, err
		}
	}
	if opts.Keep < 0 {
		return nil, nil, &Error{Cause: fmt.Sprintf("cannot keep %d previous keys", opts.Keep), Hint: "keep 0 or more"}
	}
	turns, keys := f.planTurns(opts)
	if len(turns) == 0 {
		return f, nil, nil
	}
	rotated, ok := f.applyTurns(turns)
	if !ok {
		return nil, nil, &Error{
			Cause: "cannot add a key to this file without changing what else it says",
			Hint:  "write out its YAML anchors and aliases, with one list item to a line, or add the new key by hand",
		}
	}
	return rotated, keys, nil
}

// turn is the change to one block.
type turn struct {
	block int
	fresh Entry
	drop  []bool // for each of the block's entries
}

func (f *File) planTurns(opts RotateOptions) (turns []turn, keys []Key) {
	names := map[string]bool{}
	for _, e := range f.entries() {
		names[e.Key.Name] = true
	}
	successors := map[Key]Entry{}
	covered := map[string]bool{}
	for i, b := range f.blocks {
		// A block whose resources all came earlier only adds readers.
		writes := slices.ContainsFunc(b.Resources, func(r string) bool { return !covered[r] })
		for _, r := range b.Resources {
			covered[r] = true
		}
		first := slices.IndexFunc(b.Entries, func(e Entry) bool { return e.Key != Plaintext })
		if !writes || first < 0 || (opts.Provider == "" && !b.Entries[0].Key.Provider.IsStatic()) {
			continue
		}
		old := b.Entries[first].Key
		fresh, ok := successors[old]
		if !ok {
			fresh = freshEntry(cmp.Or(opts.Provider, old.Provider), nextInSeries(old, names))
			fresh.Key.Name = fresh.Key.SuffixedName()
			names[fresh.Key.Name] = true
			successors[old] = fresh
			keys = append(keys, fresh.Key)
		}
		t := turn{block: i, fresh: fresh, drop: make([]bool, len(b.Entries))}
		previous := 0
		for j, e := range b.Entries {
			if e.Key != Plaintext {
				previous++
				t.drop[j] = previous > opts.Keep
			}
		}
		turns = append(turns, t)
	}
	return turns, keys
}

// suffixLength is how much of its fingerprint a new key's name ends in. The
// counter alone would give two machines that rotate at once one name for two
// secrets, and a stored object names its key by nothing else.
const suffixLength = 6

// SuffixedName returns a static key's name, followed by the start of its fingerprint.
func (k Key) SuffixedName() string { return k.Name + "-" + k.Fingerprint[:suffixLength] }

// counted is a name with a counter. Where no suffix follows, more than three
// digits are taken for a date.
var counted = regexp.MustCompile(fmt.Sprintf(`^([A-Za-z_-]{0,32})(?:(\d{1,3})|(\d{1,7})-[0-9a-f]{%d})$`, suffixLength))

// nextInSeries continues a static key's series ("key7", "prod-08"), or else that of "key1".
func nextInSeries(old Key, inFile map[string]bool) string {
	stem := "key"
	width := 1
	last := 0
	if m := counted.FindStringSubmatch(old.Name); m != nil && old.Provider.IsStatic() {
		stem, width = m[1], len(m[2]+m[3])
	}
	for name := range inFile {
		if m := counted.FindStringSubmatch(name); m != nil && m[1] == stem {
			n, _ := strconv.Atoi(m[2] + m[3])
			last = max(last, n)
		}
	}
	return fmt.Sprintf("%s%0*d", stem, width, last+1)
}

// applyTurns edits the file's text, and reports false if its layout does not allow that.
func (f *File) applyTurns(turns []turn) (*File, bool) {
	s, enc := decode(f.Bytes())
	root, _ := parseTree(s)
	ed := newEditor(s, enc)
	want := slices.Clone(f.blocks)
	for _, t := range turns {
		if !ed.turnBlock(root, t, f.places[t.block]) {
			return nil, false
		}
		entries := []Entry{t.fresh}
		for j, e := range f.blocks[t.block].Entries {
			if !t.drop[j] {
				entries = append(entries, e)
			}
		}
		want[t.block].Entries = entries
	}
	rotated, ok := ed.result(want)
	if !ok {
		return nil, false
	}
	for _, e := range rotated.KMSEntries() {
		if before, _ := f.Entry(e.Key); before.KMS != e.KMS {
			return nil, false
		}
	}
	return rotated, true
}
