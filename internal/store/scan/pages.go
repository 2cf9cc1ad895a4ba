package scan

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// pages is a database file as bytes, free pages included. bbolt
// writes whole runs of pages, each under one header, and frees them without
// wiping them. So a free run is intact until another is written over part of it.
type pages struct {
	data []byte
	size int
}

// rawRecord is one value of one etcd key, wherever in the file it lies.
type rawRecord struct {
	*mvccpb.KeyValue
	// whole is false if the end of the value has been overwritten.
	whole bool
}

// run returns the length of the run that starts at a page, or 0 if none does.
func (p *pages) run(page int) int {
	header := p.data[page*p.size:]
	if binary.LittleEndian.Uint64(header) != uint64(page) {
		return 0
	}
	return 1 + int(binary.LittleEndian.Uint32(header[12:]))
}

// strays counts the pages that hold something, and are part of no run.
func (p *pages) strays() (n int64) {
	left := 0
	for page := range len(p.data) / p.size {
		left = max(left-1, 0)
		if run := p.run(page); run > 0 {
			left = run
		}
		if left == 0 && slices.ContainsFunc(p.data[page*p.size:][:p.size], func(b byte) bool { return b != 0 }) {
			n++
		}
	}
	return n
}

// records finds every record with a value whose key starts with root.
func (p *pages) records(root string) iter.Seq[rawRecord] {
	return func(yield func(rawRecord) bool) {
		for from := 0; ; {
			i := bytes.Index(p.data[from:], []byte(root))
			if i < 0 {
				return
			}
			record, end, ok := p.recordAround(from + i)
			from += i + 1
			if !ok {
				continue
			}
			from = max(from, end)
			if !yield(record) {
				return
			}
		}
	}
}

// recordAround parses the record whose key starts at offset key, and returns
// where it ends. A key's tag and length take two or three bytes.
func (p *pages) recordAround(key int) (record rawRecord, end int, ok bool) {
	for _, start := range []int{key - 2, key - 3} {
		if start < 0 || p.data[start] != byte(protowire.EncodeTag(fieldKey, protowire.BytesType)) {
			continue
		}
		kv, value, length, ok := parseRecord(p.data[start:])
		if !ok || !bytes.HasPrefix(p.data[key:], kv.Key) {
			continue
		}
		value += start
		end = p.intactUntil(start, value+length)
		kv.Value = p.data[min(value, end):end]
		return rawRecord{kv, len(kv.Value) == length}, end, true
	}
	return rawRecord{}, 0, false
}

// intactUntil returns to, or the start of the first run after from if that is sooner.
func (p *pages) intactUntil(from, to int) int {
	to = min(to, len(p.data))
	for page := from/p.size + 1; page*p.size < to; page++ {
		if p.run(page) > 0 {
			return page * p.size
		}
	}
	return to
}

// parseRecord reads a mvccpb.KeyValue up to its value, whose offset and length
// it returns. Nothing marks where the record ends, so proto.Unmarshal cannot. The
// fields between the key and the value are numbers.
func parseRecord(data []byte) (kv *mvccpb.KeyValue, value, length int, ok bool) {
	key, n := protowire.ConsumeBytes(data[1:])
	if n < 0 {
		return nil, 0, 0, false
	}
	kv = &mvccpb.KeyValue{Key: key}
	at := 1 + n
	for number := fieldKey + 1; number <= fieldValue; number++ {
		kind := protowire.VarintType
		if number == fieldValue {
			kind = protowire.BytesType
		}
		if at == len(data) || data[at] != byte(protowire.EncodeTag(number, kind)) {
			return nil, 0, 0, false
		}
		v, n := protowire.ConsumeVarint(data[at+1:])
		if n < 0 {
			return nil, 0, 0, false
		}
		at += 1 + n
		if number == fieldModRevision {
			kv.ModRevision = int64(v)
		}
		length = int(min(v, uint64(len(data))))
	}
	return kv, at, length, true
}
