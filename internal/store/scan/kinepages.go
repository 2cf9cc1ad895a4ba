package scan

import (
	"bytes"
	"iter"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// kinePages finds the values in kine's database: those of its rows, and those of deleted
// rows, which SQLite leaves in free space and in its log until it writes over them.
type kinePages struct {
	*sqliteFiles
	db *database
	// live has each row's name and prev_revision, which no other row shares.
	live map[revision]bool
	free int64
}

// strays counts the free pages. One may have the end of a long row, and nothing to say whose.
func (p *kinePages) strays() int64 { return p.free }

func (p *kinePages) records(root string) iter.Seq[rawRecord] {
	return func(yield func(rawRecord) bool) {
		for _, c := range p.db.changes {
			kv := &mvccpb.KeyValue{Key: []byte(c.key), ModRevision: c.revision, Value: c.value}
			if !c.deleted && bytes.HasPrefix(kv.Key, []byte(root)) && !yield(rawRecord{kv, true}) {
				return
			}
		}
		for _, data := range [][]byte{p.main, p.log} {
			for at := range indexes(data, root) {
				for _, record := range p.deletedRowAt(data, at) {
					if !yield(record) {
						return
					}
				}
			}
		}
	}
}

func indexes(data []byte, of string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for at := 0; ; at++ {
			i := bytes.Index(data[at:], []byte(of))
			if i < 0 || !yield(at+i) {
				return
			}
			at += i
		}
	}
}

// deletedRowAt returns the start of each value of the deleted row whose name is at an offset.
func (p *kinePages) deletedRowAt(data []byte, name int) (records []rawRecord) {
	const (
		// A row longer than a page goes on in others, but not before this many bytes.
		leastInPage, mostInPage = 450, 4000
		// enough is for the name of a key, or the start of an object.
		enough = 128
	)
	sizes, ok := columnSizesBefore(data, name)
	if !ok {
		return nil
	}
	var starts [len(sizes) + 1]int
	for i, size := range sizes {
		starts[i+1] = starts[i] + size
	}
	row := data[name:min(len(data), name+starts[len(sizes)])]
	if len(row) > mostInPage {
		row = row[:leastInPage]
	}
	column := func(i int) []byte { return row[min(len(row), starts[i]):min(len(row), starts[i+1])] }
	var previous int64
	for _, b := range column(4) {
		previous = previous<<8 | int64(b)
	}
	if p.live[revision{string(column(0)), previous}] {
		return nil
	}
	// The row's own id may have been overwritten, so its value gets a number that no revision has.
	for i, number := range []int64{-previous - 1, previous} {
		value := column(6 + i)
		_, known := p.db.find(string(column(0)), number)
		if !known && (isStoredObject(value) || bytes.HasPrefix(value, []byte(`{"apiVersion"`))) {
			records = append(records, rawRecord{&mvccpb.KeyValue{Key: column(0), ModRevision: number, Value: value[:min(len(value), enough)]}, false})
		}
	}
	return records
}

// columnSizesBefore reads backwards the header of a row, which ends where the name begins.
// It has the type of each column: the name, five numbers, the value and the old value.
func columnSizesBefore(data []byte, end int) (sizes [8]int, ok bool) {
	numberSizes := []int{0, 1, 2, 3, 4, 6, 8, 8, 0, 0}
	const firstString = 12
	for i := len(sizes) - 1; i >= 0; i-- {
		if end < 4 || data[end-1] >= 0x80 {
			return sizes, false
		}
		end--
		kind := int(data[end])
		for shift := 7; shift < 28 && data[end-1] >= 0x80; shift += 7 {
			end--
			kind |= int(data[end]&0x7f) << shift
		}
		switch isNumber := i >= 1 && i <= 5; {
		case kind >= firstString && !isNumber:
			sizes[i] = (kind - firstString) / 2
		case kind < len(numberSizes) && (isNumber || (kind == 0 && i > 0)):
			sizes[i] = numberSizes[kind]
		default:
			return sizes, false
		}
	}
	return sizes, true
}
