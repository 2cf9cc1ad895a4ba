package scan

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// etcd keeps every revision of every key in one bucket, under the revision: two
// big-endian numbers with '_' between, and after them 't' for a deletion.
const revisionSize = 8 + 1 + 8

var keyBucket, metaBucket = []byte("key"), []byte("meta")

// Snapshot is a Source that reads an etcd backup, or a stopped member's
// database, and never changes it.
type Snapshot struct {
	path, root string
	db         *bbolt.DB
	latest     int64
	// live holds the keys under root that existed at the end, in order.
	live []record
}

type record struct {
	key      string
	revision [revisionSize]byte
}

// OpenSnapshot checks and indexes the file at path. prefix is the API server's
// --etcd-prefix, or empty for the default. The caller must Close the result.
func OpenSnapshot(path, prefix string) (*Snapshot, error) {
	db, err := openDatabase(path)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	s := &Snapshot{path: path, root: etcd.CleanPrefix(prefix), db: db}
	if err := s.transact(s.index); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close releases the file.
func (s *Snapshot) Close() error { return s.db.Close() }

func (s *Snapshot) transact(read func(*bbolt.Tx) error) error {
	if err := guard(func() error { return s.db.View(read) }); err != nil {
		return fmt.Errorf("snapshot %s: %w", s.path, err)
	}
	return nil
}

// index replays the history, to find each key's last revision.
func (s *Snapshot) index(tx *bbolt.Tx) error {
	history, meta := tx.Bucket(keyBucket), tx.Bucket(metaBucket)
	if history == nil || meta == nil {
		return errForeign
	}
	last := map[string][revisionSize]byte{}
	var previous []byte
	err := history.ForEach(func(revision, data []byte) error {
		var kv mvccpb.KeyValue
		if len(revision) < revisionSize || bytes.Compare(previous, revision) >= 0 || proto.Unmarshal(data, &kv) != nil {
			return errCorrupt
		}
		previous = revision
		switch key := string(kv.Key); {
		case len(revision) > revisionSize:
			delete(last, key)
		case strings.HasPrefix(key, s.root):
			last[key] = [revisionSize]byte(revision)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Compaction can remove the newest revision, if that was a deletion.
	for _, revision := range [][]byte{previous, meta.Get([]byte("finishedCompactRev"))} {
		if len(revision) >= revisionSize {
			s.latest = max(s.latest, int64(binary.BigEndian.Uint64(revision)))
		}
	}
	for key, revision := range last {
		s.live = append(s.live, record{key, revision})
	}
	slices.SortFunc(s.live, func(a, b record) int { return strings.Compare(a.key, b.key) })
	return nil
}

func (s *Snapshot) prefix() string            { return s.root }
func (s *Snapshot) open(time.Duration) []view { return []view{s} }
func (s *Snapshot) revision() int64           { return s.latest }
func (s *Snapshot) holds(string) bool         { return true }

func (s *Snapshot) read(ctx context.Context, q query) (page, error) {
	if err := ctx.Err(); err != nil {
		return page{}, err
	}
	from := s.search(q.from)
	records := s.live[from:max(from, s.search(q.to))]
	p := page{count: int64(len(records))}
	err := s.transact(func(tx *bbolt.Tx) error {
		history, size := tx.Bucket(keyBucket), 0
		for _, r := range records[:min(p.count, q.limit)] {
			kv := &mvccpb.KeyValue{Key: []byte(r.key)}
			if !q.keysOnly {
				if proto.Unmarshal(history.Get(r.revision[:]), kv) != nil || string(kv.Key) != r.key {
					return errCorrupt
				}
			}
			p.kvs = append(p.kvs, kv)
			if size += len(kv.Value); size > aimPageBytes {
				break
			}
		}
		return nil
	})
	return p, err
}

func (s *Snapshot) search(key string) int {
	i, _ := slices.BinarySearchFunc(s.live, key, func(r record, key string) int { return strings.Compare(r.key, key) })
	return i
}

// isCurrent reports whether r is the value that its key had at the end.
func (s *Snapshot) isCurrent(r revision) bool {
	i := s.search(r.key)
	return i < len(s.live) && s.live[i].key == r.key && bytes.HasPrefix(s.live[i].revision[:], revisionPrefix(r.number))
}

// revisionPrefix returns what the bucket's keys for a revision start with.
func revisionPrefix(number int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(number)) }
