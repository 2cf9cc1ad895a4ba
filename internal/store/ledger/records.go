package ledger

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Record is a key beside the ledger. A released daemon rewrites the ledger
// without the fields that it does not know, so newer shared data is kept in these.
type Record struct {
	Name string
	Data []byte
	// Revision is 0 if there is no such key.
	Revision int64
}

// recordKey ends the cluster's prefix with a mark that no longer prefix can go on from.
func (s *Store) recordKey(name string) string {
	return root + "records" + strings.TrimPrefix(s.key, ledgerPrefix) + "#" + name
}

// Get reads one record, linearizably.
func (s *Store) Get(ctx context.Context, name string) (Record, error) {
	records, err := s.read(ctx, name)
	if len(records) == 0 {
		return Record{Name: name}, err
	}
	return records[0], nil
}

// List reads, at one revision, the records whose names start with prefix.
func (s *Store) List(ctx context.Context, prefix string) ([]Record, error) {
	return s.read(ctx, prefix, clientv3.WithPrefix())
}

func (s *Store) read(ctx context.Context, name string, opts ...clientv3.OpOption) (records []Record, err error) {
	resp, err := s.get(ctx, s.etcd.Main(), s.recordKey(name), opts...)
	if err != nil {
		return nil, err
	}
	for _, kv := range resp.Kvs {
		records = append(records, Record{strings.TrimPrefix(string(kv.Key), s.recordKey("")), kv.Value, kv.ModRevision})
	}
	return records, nil
}

// Put stores a record if it is still at revision, and returns the new one. After
// an error other than ErrConflict, it may have been stored or not.
func (s *Store) Put(ctx context.Context, name string, data []byte, revision int64) (int64, error) {
	return s.swap(ctx, revision, s.recordKey(name), data)
}

// WatchRecords is Watch for the records whose names start with prefix.
func (s *Store) WatchRecords(ctx context.Context, prefix string, changed func()) {
	s.watch(ctx, s.recordKey(prefix), changed, clientv3.WithPrefix())
}

// RewriteRecord is the name of an empty record that is written after objects have been moved.
const RewriteRecord = "rewritten"

// NoteRewrite tells the members that their last scans are out of date. It is only a hint to look.
func (s *Store) NoteRewrite(ctx context.Context) {
	if record, err := s.Get(ctx, RewriteRecord); err == nil {
		_, _ = s.Put(ctx, RewriteRecord, nil, record.Revision)
	}
}
