package ledger

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

// Record is a key beside the ledger.
type Record = record.Stored

// keyspace is the record.ListKV of the keys that start with prefix.
type keyspace struct {
	store   *Store
	cluster *etcd.Cluster
	prefix  string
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
	resp, err := k.store.get(ctx, k.cluster, k.prefix+name, opts...)
	if err != nil {
		return nil, err
	}
	for _, kv := range resp.Kvs {
		records = append(records, Record{Name: strings.TrimPrefix(string(kv.Key), k.prefix), Data: kv.Value, Revision: kv.ModRevision})
	}
	return records, nil
}

// Put implements record.KV.
func (k keyspace) Put(ctx context.Context, name string, data []byte, revision int64) (int64, error) {
	return k.ifUnchanged(ctx, revision, clientv3.OpPut(k.prefix+name, string(data)))
}

// Delete implements record.DeleteKV.
func (k keyspace) Delete(ctx context.Context, r Record) error {
	_, err := k.ifUnchanged(ctx, r.Revision, clientv3.OpDelete(k.prefix+r.Name))
	return err
}

// ifUnchanged carries out op if its key is still at revision. The transactions have the
// shapes of the API server's own create, update and delete, as kine accepts no others.
func (k keyspace) ifUnchanged(ctx context.Context, revision int64, op clientv3.Op) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	key := string(op.KeyBytes())
	txn := k.cluster.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(op)
	if revision != 0 || op.IsDelete() {
		txn = txn.Else(clientv3.OpGet(key))
	}
	resp, err := txn.Commit()
	if err != nil {
		return 0, k.store.explain(k.cluster, err)
	}
	if !resp.Succeeded {
		return 0, ErrConflict
	}
	return resp.Header.Revision, nil
}

// Place is the cluster's records in one of its etcds.
type Place struct {
	record.DeleteKV
	// Resources are the patterns that --etcd-servers-overrides moves there. The main etcd has none.
	Resources []string
}

// Places returns one for each etcd, the main one first.
func (s *Store) Places() (places []Place) {
	for _, cluster := range s.etcd.All() {
		places = append(places, Place{keyspace{s, cluster, s.prefix}, s.etcd.MovedTo(cluster)})
	}
	return places
}

// RecordPrefix returns what the keys of a cluster's records start with, given its --etcd-prefix.
// The "#" keeps the records of "/registry" apart from those of "/registry/b".
func RecordPrefix(etcdPrefix string) string {
	return root + "records" + strings.TrimSuffix(etcd.CleanPrefix(etcdPrefix), "/") + "#"
}

// WatchRecords is Watch for the records. It gives changed the name of each that has
// changed, and "" when any may have changed unnoticed.
func (s *Store) WatchRecords(ctx context.Context, changed func(name string)) {
	s.watch(ctx, s.prefix, changed, clientv3.WithPrefix())
}

// RewriteRecord is the name of an empty record that is written after objects have been moved.
const RewriteRecord = "rewritten"

// NoteRewrite tells the members that their last scans are out of date. It is only a hint to look.
func (s *Store) NoteRewrite(ctx context.Context) {
	if stored, err := s.Get(ctx, RewriteRecord); err == nil {
		_, _ = s.Put(ctx, RewriteRecord, nil, stored.Revision)
	}
}
