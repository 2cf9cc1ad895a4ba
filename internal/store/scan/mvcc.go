package scan

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// etcd keeps every revision of every key in one bucket, under the revision: two
// big-endian numbers with '_' between, and after them 't' for a deletion.
const (
	revisionSize  = 8 + 1 + 8
	historyBucket = "key"
	metaBucket    = "meta"
)

// readHistory fills in db from its pages, and notes what is damaged.
func (db *database) readHistory() error {
	newest, bothSound := db.pages.newestSuperblock()
	if newest.pages == 0 || newest.pages > uint64(len(db.pages.data)/db.pages.size) {
		db.condition.Damage = truncated
	}
	tree := &treeReader{pages: db.pages, reached: make([]bool, len(db.pages.data)/db.pages.size)}
	buckets := map[string][]byte{}
	tree.walk(tree.node(newest.root), 0, visitor{found: func(name, bucket []byte, _ int) { buckets[string(name)] = bucket }})
	if !tree.damaged && (buckets[historyBucket] == nil || buckets[metaBucket] == nil) {
		return ErrForeign
	}
	for name, bucket := range buckets {
		if name != historyBucket && name != metaBucket {
			tree.walkBucket(bucket, visitor{}) // etcd needs these too
		}
	}
	compactionKnown := true
	tree.walkBucket(buckets[metaBucket], visitor{
		lost: func(int) { compactionKnown = false },
		found: func(key, value []byte, _ int) {
			// A compaction that was only scheduled may have removed some revisions already.
			if bytes.HasSuffix(key, []byte("CompactRev")) && len(value) >= revisionSize {
				db.compacted = max(db.compacted, int64(binary.BigEndian.Uint64(value)))
			}
		},
	})
	history := &historyReader{db: db, shallowestLoss: math.MaxInt, leafDepth: math.MaxInt, compactionKnown: compactionKnown}
	tree.walkBucket(buckets[historyBucket], visitor{found: history.add, lost: history.lose})
	if len(history.gaps) > 0 {
		history.salvage(tree)
	}
	if tree.damaged || !bothSound || len(history.gaps) > 0 {
		db.condition.Damage = cmp.Or(db.condition.Damage, brokenPages)
	}
	return nil
}

func (p *pages) newestSuperblock() (newest superblock, bothSound bool) {
	bothSound = true
	for page := range 2 {
		s, sound := superblockAt(p.data, page*p.size)
		if sound && s.transaction >= newest.transaction {
			newest = s
		}
		bothSound = bothSound && sound
	}
	return newest, bothSound
}

// historyReader turns the records of the history into changes.
type historyReader struct {
	db *database
	// previous is the bucket's key for the last sound record.
	previous []byte
	gaps     []gap
	// A loss above the depth of the leaves has cut sound leaves off from the tree.
	shallowestLoss, leafDepth int
	compactionKnown           bool
}

// gap is a part of the history that was lost, between two sound records. Each
// is given by its key in the bucket, and is nil at that end of the history.
type gap struct{ after, before []byte }

func (h *historyReader) add(key, record []byte, depth int) {
	h.leafDepth = depth
	c, ok := parseChange(key, record)
	if len(record) == 0 && len(key) == revisionSize && c.revision > 0 && c.revision <= h.db.compacted {
		return // "etcdutl snapshot restore --bump-revision" marks the new revision with an empty record
	}
	if !ok || bytes.Compare(key, h.previous) <= 0 {
		h.lose(depth)
		return
	}
	if h.inGap() {
		h.gaps[len(h.gaps)-1].before = key
	}
	h.previous = key
	h.db.changes = append(h.db.changes, c)
}

func (h *historyReader) lose(depth int) {
	h.shallowestLoss = min(h.shallowestLoss, depth)
	if !h.inGap() {
		h.gaps = append(h.gaps, gap{after: h.previous})
	}
}

func (h *historyReader) inGap() bool { return len(h.gaps) > 0 && h.gaps[len(h.gaps)-1].before == nil }

// parseChange reads a mvccpb.KeyValue without copying its value.
func parseChange(revision, record []byte) (c change, ok bool) {
	if len(revision) < revisionSize || revision[8] != '_' {
		return c, false
	}
	c.revision, c.deleted = int64(binary.BigEndian.Uint64(revision)), string(revision[revisionSize:]) == "t"
	var kv mvccpb.KeyValue
	wellFormed := parseKeyValue(record, &kv)
	c.key, c.value = string(kv.Key), kv.Value
	if c.deleted {
		return c, wellFormed && c.key != ""
	}
	return c, c.key != "" && kv.ModRevision == c.revision && (wellFormed || c.value != nil)
}
