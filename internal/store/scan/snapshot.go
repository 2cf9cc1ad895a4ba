package scan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// database is what a snapshot's file holds, in no format of its own.
type database struct {
	// changes has every revision of every key. Whoever fills it calls sort.
	changes []change
	// compacted is the revision up to which only each key's last change was kept.
	compacted int64
	condition Condition
	// doubtBefore is the revision before which a lost record may have replaced a change.
	doubtBefore int64
	// pages is the file itself, if it is etcd's.
	pages   *pages
	raw     rawFile
	release func() error
}

// change is one write or deletion of one key.
type change struct {
	key      string
	revision int64
	// value lies in the mapped file, so read it under guard.
	value   []byte
	deleted bool
	// zeroed means that part of value is a sector of zeros, in a file that no checksum vouches for.
	zeroed bool
	// doubtful means that it was salvaged from a page that may have been free.
	doubtful bool
}

// Snapshot is a Source that reads an etcd backup, a stopped member's
// database, or kine's SQLite database, and never changes it.
type Snapshot struct {
	*database
	file *os.File
	name string
	// root is the API server's prefix, and others are those of any other objects.
	root   string
	others []Prefix
	latest int64
	// live has the value of each key that exists, in order.
	live []*change
}

// SnapshotOptions says how to open a snapshot.
type SnapshotOptions struct {
	// Prefix is the API server's --etcd-prefix. If empty, it is found from the data.
	Prefix string
	// Salvage reads what is whole of a damaged file, instead of refusing it.
	Salvage bool
	// Damage is what went wrong in unpacking the file. A checksum that matches overrules it.
	Damage error
	// Log, if set, is the write-ahead log of a kine database. The caller may close it once that is open.
	Log *os.File
}

// OpenSnapshot checks and indexes a file, and takes over the closing of it. name
// is for messages. The caller must Close the result.
func OpenSnapshot(file *os.File, name string, opts SnapshotOptions) (*Snapshot, error) {
	db, err := readDatabase(file, opts.Log)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("snapshot %s: %w", name, err), file.Close())
	}
	s := &Snapshot{database: db, file: file, name: name}
	if err := guard(func() error { return s.index(opts) }); err != nil {
		return nil, errors.Join(fmt.Errorf("snapshot %s: %w", name, err), s.Close())
	}
	return s, nil
}

func (s *Snapshot) index(opts SnapshotOptions) error {
	if verified := s.condition.Checksummed && s.condition.Damage == ""; opts.Damage != nil && !verified {
		s.condition.Damage = "it does not unpack whole: " + fault.Message(opts.Damage)
	}
	if s.condition.Damage != "" && !opts.Salvage {
		store := "etcd"
		if s.condition.Kine {
			store = "kine"
		}
		return fault.Errorf("%s, and %s cannot be trusted to restore it", s.condition.Damage, store).
			WithHint("copy the backup again, or use another; if there is none, --salvage reads what is whole")
	}
	// A compaction can remove the newest revision, if that was a deletion.
	s.latest = s.compacted
	for _, c := range s.changes {
		s.latest = max(s.latest, c.revision)
	}
	s.live = s.valuesAt(math.MaxInt64, false)
	return s.chooseRoot(opts.Prefix)
}

func (db *database) sort() {
	slices.SortFunc(db.changes, func(a, b change) int { return a.compare(b.key, b.revision) })
}

func (c change) compare(key string, revision int64) int {
	return cmp.Or(strings.Compare(c.key, key), cmp.Compare(c.revision, revision))
}

// Close releases the file.
func (s *Snapshot) Close() error { return errors.Join(s.release(), s.file.Close()) }

// Name returns the name that the snapshot was opened with.
func (s *Snapshot) Name() string { return s.name }

// Condition returns how sound the file is.
func (s *Snapshot) Condition() Condition { return s.condition }

// Under returns every key that starts with start, whatever the cluster's prefix, with its value as it is stored.
func (s *Snapshot) Under(start string) ([]*mvccpb.KeyValue, error) {
	return s.load(s.between(start, clientv3.GetPrefixRangeEnd(start)), math.MaxInt)
}

func (s *Snapshot) prefix() string            { return s.root }
func (s *Snapshot) open(time.Duration) []view { return []view{s} }
func (s *Snapshot) revision() int64           { return s.latest }
func (s *Snapshot) holds(string) bool         { return true }

func (s *Snapshot) read(ctx context.Context, q query) (p page, err error) {
	changes := s.between(q.from, q.to)
	p.count = int64(len(changes))
	changes = changes[:min(p.count, q.limit)]
	if q.keysOnly {
		for _, c := range changes {
			p.kvs = append(p.kvs, &mvccpb.KeyValue{Key: []byte(c.key)})
		}
		return p, ctx.Err()
	}
	p.kvs, err = s.load(changes, aimPageBytes)
	return p, cmp.Or(err, ctx.Err())
}

// load copies values out of the file, up to the first that passes maxBytes.
func (s *Snapshot) load(changes []*change, maxBytes int) (kvs []*mvccpb.KeyValue, err error) {
	err = guard(func() error {
		size := 0
		for _, c := range changes {
			kvs = append(kvs, &mvccpb.KeyValue{Key: []byte(c.key), Value: bytes.Clone(c.value), ModRevision: c.revision})
			size += len(c.value)
			if size > maxBytes {
				break
			}
		}
		return nil
	})
	return kvs, err
}

func (s *Snapshot) between(from, to string) []*change {
	search := func(key string) int {
		i, _ := slices.BinarySearchFunc(s.live, key, func(c *change, key string) int { return strings.Compare(c.key, key) })
		return i
	}
	return s.live[search(from):search(max(from, to))]
}
