package ledger

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/store/record"
)

// Record is a key beside the ledger.
type Record = record.Stored

// keyspace is the record.ListKV of the keys that start with prefix.
type keyspace struct {
	store  *Store
	prefix string
}

// Get implements record.KV.
func (k keyspace) Get(ctx context.Context, name string) (Record, error) {
	records, err := k.read(ctx, name)
	if len(records) == 0 {
		return Record{Name: name}, err
	}
	return records[0], nil
}

// List implements record.ListKV.
func (k keyspace) List(ctx context.Context, dir string) ([]Record, error) {
	return k.read(ctx, dir, clientv3.WithPrefix())
}

func (k keyspace) read(ctx context.Context, name string, opts ...clientv3.OpOption) (records []Record, err error) {
	resp, err := k.store.get(ctx, k.store.etcd.Main(), k.prefix+name, opts...)
	if err != nil {
		return nil, err
	}
	for _, kv := range resp.Kvs {
		records = append(records, Record{Name: strings.TrimPrefix(string(kv.Key), k.prefix), Data: kv.Value, Revision: kv.ModRevision})
	}
	return records, nil
}

// Put implements record.KV. Its transactions have the shapes of the API server's own
// create and update, as kine accepts no others.
func (k keyspace) Put(ctx context.Context, name string, data []byte, revision int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	key := k.prefix + name
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", revision)
	txn := k.store.etcd.Main().Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, string(data)))
	if revision != 0 {
		txn = txn.Else(clientv3.OpGet(key))
	}
	resp, err := txn.Commit()
	if err != nil {
		return 0, k.store.explain(err)
	}
	if !resp.Succeeded {
		return 0, ErrConflict
	}
	return resp.Header.Revision, nil
}

// WatchRecords is Watch for the records whose names start with prefix.
func (s *Store) WatchRecords(ctx context.Context, prefix string, changed func()) {
	s.watch(ctx, s.prefix+prefix, changed, clientv3.WithPrefix())
}

// RewriteRecord is the name of an empty record that is written after objects have been moved.
const RewriteRecord = "rewritten"

// NoteRewrite tells the members that their last scans are out of date. It is only a hint to look.
func (s *Store) NoteRewrite(ctx context.Context) {
	if stored, err := s.Get(ctx, RewriteRecord); err == nil {
		_, _ = s.Put(ctx, RewriteRecord, nil, stored.Revision)
	}
}
