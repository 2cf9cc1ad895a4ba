package scan

import (
	"encoding/binary"
	"hash/fnv"
)

// This file reads the format of bbolt, etcd's storage engine. bbolt's own reader
// panics at the first bad page, and a damaged backup has to be read past that.
//
// The first two pages each name the root of a B+tree, whose leaves hold buckets.
// A bucket is another such tree. A node is a run of pages:
//
//	header   page number (8 bytes)  kind (2)  elements (2)  further pages (4)
//	branch   for each element: offset (4)  key length (4)  child's page (8)
//	leaf     for each element: flags (4)  offset (4)  key length (4)  value length (4)
const (
	boltMagic   = 0xed0cdaed
	headerSize  = 16
	elementSize = 16
	branchNode  = 1
	leafNode    = 2
	// bucketSize is that of a bucket's value: the page of its root, and a counter.
	// If the page is 0, the bucket's one leaf follows.
	bucketSize = 16
	// maxTreeDepth is far more than any real tree has.
	maxTreeDepth = 32
)

func uint16At(b []byte, at int) int    { return int(binary.LittleEndian.Uint16(b[at:])) }
func uint32At(b []byte, at int) int    { return int(binary.LittleEndian.Uint32(b[at:])) }
func uint64At(b []byte, at int) uint64 { return binary.LittleEndian.Uint64(b[at:]) }

// superblock is the content of one of the first two pages.
type superblock struct {
	pageSize                 int
	root, pages, transaction uint64
}

func superblockAt(data []byte, offset int) (superblock, bool) {
	const checksumAt = 56
	if len(data) < offset+headerSize+checksumAt+8 {
		return superblock{}, false
	}
	b := data[offset+headerSize:]
	hash := fnv.New64a()
	_, _ = hash.Write(b[:checksumAt])
	s := superblock{pageSize: uint32At(b, 8), root: uint64At(b, 16), pages: uint64At(b, 40), transaction: uint64At(b, 48)}
	return s, uint32At(b, 0) == boltMagic && hash.Sum64() == uint64At(b, checksumAt) && s.pageSize >= sector
}

// pageSizeOf looks for the second page too, in case the first is damaged.
func pageSizeOf(data []byte) (size int, found bool) {
	for _, offset := range []int{0, 4 << 10, 16 << 10, 64 << 10} {
		if s, ok := superblockAt(data, offset); ok && (offset == 0 || offset == s.pageSize) {
			return s.pageSize, true
		}
	}
	return 0, false
}

// treeReader walks the trees of one file, and enters no page twice.
type treeReader struct {
	*pages
	reached []bool
	damaged bool
	// headless are the pages that the tree leads to, but that start no node.
	headless []int
}

// visitor is told of a tree's content in order. Depths count from the root.
type visitor struct {
	found func(key, value []byte, depth int)
	// lost is called in place of a node or an element that is damaged.
	lost func(depth int)
}

func (t *treeReader) lose(v visitor, depth int) {
	t.damaged = true
	if v.lost != nil {
		v.lost(depth)
	}
}

// node returns the run that starts at a page, as far as the file has it, or nil.
func (t *treeReader) node(page uint64) []byte {
	if page >= uint64(len(t.reached)) || t.reached[page] || t.run(int(page)) == 0 {
		return nil
	}
	t.reached[page] = true
	rest := t.data[int(page)*t.size:]
	return rest[:min(len(rest), t.run(int(page))*t.size)]
}

func (t *treeReader) walkPage(page uint64, depth int, v visitor) {
	node := t.node(page)
	if node == nil && page < uint64(len(t.reached)) {
		t.headless = append(t.headless, int(page))
	}
	t.walk(node, depth, v)
}

func (t *treeReader) walkBucket(bucket []byte, v visitor) {
	switch {
	case len(bucket) < bucketSize:
		t.lose(v, 0)
	case uint64At(bucket, 0) == 0:
		t.walk(bucket[bucketSize:], 0, v)
	default:
		t.walkPage(uint64At(bucket, 0), 0, v)
	}
}

func (t *treeReader) walk(node []byte, depth int, v visitor) {
	if len(node) < headerSize || depth > maxTreeDepth {
		t.lose(v, depth)
		return
	}
	kind, count := uint16At(node, 8), uint16At(node, 10)
	if (kind != branchNode && kind != leafNode) || (count == 0 && depth > 0) || headerSize+count*elementSize > len(node) {
		t.lose(v, depth)
		return
	}
	for i := range count {
		element := node[headerSize+i*elementSize:]
		if kind == branchNode {
			t.walkPage(uint64At(element, 8), depth+1, v)
			continue
		}
		keyAt := uint32At(element, 4)
		valueAt := keyAt + uint32At(element, 8)
		end := valueAt + uint32At(element, 12)
		if keyAt == valueAt || end > len(element) {
			t.lose(v, depth)
		} else if v.found != nil {
			v.found(element[keyAt:valueAt], element[valueAt:end], depth)
		}
	}
}
