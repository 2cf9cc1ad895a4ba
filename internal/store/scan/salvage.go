package scan

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"sort"

	"google.golang.org/protobuf/encoding/protowire"
)

// salvage fills the gaps in the history from pages that the tree no longer leads
// to. Some are free pages. A record there is what etcd once wrote, but may have
// been compacted since, along with the deletion of its object.
func (h *historyReader) salvage(tree *treeReader) {
	db := h.db
	db.condition.Gaps = len(h.gaps)
	// A compaction leaves one revision of each key, so a gap before it hides no later change.
	db.doubtBefore = math.MaxInt64
	if end := h.gaps[len(h.gaps)-1].before; end != nil {
		db.doubtBefore = int64(binary.BigEndian.Uint64(end))
	}
	if db.doubtBefore <= db.compacted {
		db.doubtBefore = 0
	}
	rest := tree.restOfLostLeaves()
	leavesCutOff := h.shallowestLoss < h.leafDepth
	for key, c := range looseRecords(tree) {
		c.doubtful = c.revision <= db.compacted || !h.compactionKnown
		if _, known := rest[key]; !known && (leavesCutOff || !c.doubtful) {
			rest[key] = c
		}
	}
	for key, c := range rest {
		// This is the first gap that ends after the record.
		i := sort.Search(len(h.gaps), func(i int) bool { return h.gaps[i].before == nil || key < string(h.gaps[i].before) })
		if i < len(h.gaps) && key > string(h.gaps[i].after) {
			db.changes = append(db.changes, c)
		}
	}
}

// restOfLostLeaves returns the records, by their keys in the bucket, that lie in
// the further pages of a leaf whose first page is lost. Each follows its key, which
// is recognised by its '_' and the zeros that come next.
func (t *treeReader) restOfLostLeaves() map[string]change {
	const mark, markAt = "_\x00\x00\x00\x00\x00", 8
	records := map[string]change{}
	slices.Sort(t.headless)
	searched := 0
	for _, page := range t.headless {
		from := page * t.size
		if from < searched {
			continue // it is part of the stretch before
		}
		searched = t.intactUntil(from, len(t.data))
		for data := t.data[from:searched]; ; {
			at := bytes.Index(data[min(markAt, len(data)):], []byte(mark))
			if at < 0 {
				break
			}
			key, c, length := recordAt(data[at:])
			if length > 0 {
				records[key] = c
			}
			data = data[at+max(1, length):]
		}
	}
	return records
}

// recordAt reads a key of the bucket and the record after it. length is 0 if they are not whole.
func recordAt(data []byte) (key string, c change, length int) {
	if len(data) <= revisionSize+1 {
		return "", c, 0
	}
	keyEnd, size := revisionSize, 0
	if data[keyEnd] == 't' {
		keyEnd++
		_, _, size = protowire.ConsumeField(data[keyEnd:])
	} else if _, valueAt, valueSize, ok := parseRecord(data[keyEnd:]); ok {
		size = valueAt + valueSize
	}
	if size <= 0 || keyEnd+size > len(data) {
		return "", c, 0
	}
	c, ok := parseChange(data[:keyEnd], data[keyEnd:keyEnd+size])
	if !ok {
		return "", c, 0
	}
	return string(data[:keyEnd]), c, keyEnd + size
}

// looseRecords returns the records in the leaves that have not been reached, by
// their keys in the bucket. Only a compaction removes a record, so one is left
// out if any leaf has records on both sides of it, and lacks it.
func looseRecords(tree *treeReader) map[string]change {
	records, copies := map[string]change{}, map[string]int{}
	var firsts, lasts []string
	for page := range tree.reached {
		node := tree.node(uint64(page))
		if node == nil || uint16At(node, 8) != leafNode {
			continue
		}
		// Another node may have been written over the end of a free one.
		node = node[:tree.intactUntil(page*tree.size, page*tree.size+len(node))-page*tree.size]
		var keys []string
		whole := true
		tree.walk(node, 0, visitor{
			lost: func(int) { whole = false },
			found: func(key, record []byte, _ int) {
				c, ok := parseChange(key, record)
				if ok {
					keys = append(keys, string(key))
					records[string(key)] = c
				}
				whole = whole && ok
			},
		})
		if whole && len(keys) > 0 {
			firsts, lasts = append(firsts, keys[0]), append(lasts, keys[len(keys)-1])
			for _, key := range keys {
				copies[key]++
			}
		}
	}
	slices.Sort(firsts)
	slices.Sort(lasts)
	maps.DeleteFunc(records, func(key string, c change) bool {
		spanning := sort.SearchStrings(firsts, key+"\x00") - sort.SearchStrings(lasts, key)
		return spanning > copies[key] && !c.deleted
	})
	return records
}

// findZeroedValues marks the values that reach into a sector of zeros. Nothing
// else gives that damage away in plaintext or under aescbc, which have no checksum.
func (db *database) findZeroedValues() {
	for i := range db.changes {
		c := &db.changes[i]
		c.zeroed = db.pages.reachesZeros(c.value)
		if c.zeroed && bytes.HasPrefix(c.value, []byte(encrypted)) { // plaintext may really be zeros
			db.condition.Damage = cmp.Or(db.condition.Damage, brokenPages)
		}
	}
}

// reachesZeros takes a slice of p.data. It ignores the last two bytes, which in
// a sound value may be zeros that have a sector to themselves.
func (p *pages) reachesZeros(value []byte) bool {
	start := cap(p.data) - cap(value)
	var zeros [sector]byte
	for at := start / sector * sector; len(value) > 0 && at < start+len(value)-2; at += sector {
		if bytes.Equal(p.data[at:at+sector], zeros[:]) {
			return true
		}
	}
	return false
}
