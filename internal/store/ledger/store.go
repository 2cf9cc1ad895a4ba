package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// keyturn's keys in etcd. Each is followed by the API server's prefix, so that
// clusters which share an etcd do not share a ledger.
const (
	root         = "/keyturn/"
	ledgerPrefix = root + "ledger"
	lockPrefix   = root + "rewrite"
)

const requestTimeout = 3 * time.Second

// ErrConflict means that the ledger, or a record beside it, has changed since it was loaded.
var ErrConflict = record.ErrConflict

// Store is the ledger's place in etcd. As a record.ListKV, it has the records beside
// the ledger. Newer shared data goes in those, since some releases rewrite the ledger
// without the fields that they do not know.
type Store struct {
	keyspace
	etcd *etcd.Client
	key  string
}

// Key returns where a cluster's ledger is, given its --etcd-prefix.
func Key(etcdPrefix string) string {
	return ledgerPrefix + strings.TrimSuffix(etcd.CleanPrefix(etcdPrefix), "/")
}

// NewStore returns the store of the cluster that client reads.
func NewStore(client *etcd.Client) (*Store, error) {
	if strings.HasPrefix(root, client.Prefix()) || strings.HasPrefix(client.Prefix(), root) {
		return nil, fmt.Errorf("--etcd-prefix %s overlaps %s, where keyturn keeps its ledger", client.Prefix(), root)
	}
	s := &Store{etcd: client, key: Key(client.Prefix())}
	s.keyspace = keyspace{s, client.Main(), RecordPrefix(client.Prefix())}
	return s, nil
}

func (s *Store) explain(from *etcd.Cluster, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer in %s: it is down, has lost its quorum, or refuses the TLS settings", requestTimeout)
	}
	explained := cmp.Or(etcd.Explain(err, root), err)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		// All of root would let this cluster revoke the keys of any other in a shared etcd.
		const grant = "etcdctl role grant-permission ROLE"
		explained = fault.Errorf("its user may not use this cluster's keys under %s: %w", root, err).
			WithHint(`for a role of the user that the client certificate names, run "%s readwrite %s", "%s --prefix=true readwrite %s" and "%s --prefix=true readwrite %s"`,
				grant, text.ShellWord(s.key), grant, text.ShellWord(s.prefix), grant, text.ShellWord(s.lockKey()))
	}
	return fmt.Errorf("etcd at %s: %w", strings.Join(from.Endpoints(), ", "), explained)
}

func (s *Store) get(ctx context.Context, from *etcd.Cluster, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := from.Get(ctx, key, opts...)
	if err != nil {
		return nil, s.explain(from, err)
	}
	return resp, nil
}

// Load reads the ledger, linearizably. If there is none, it returns a new one.
func (s *Store) Load(ctx context.Context) (*Ledger, error) {
	stored, err := keyspace{store: s, cluster: s.cluster}.Get(ctx, s.key)
	if err != nil {
		return nil, err
	}
	if stored.Revision == 0 {
		return New(), nil
	}
	l, err := Decode(stored.Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.key, err)
	}
	l.Revision = stored.Revision
	return l, nil
}

// Swap stores l if the key is still at l.Revision, and updates that. After an
// error other than ErrConflict, l may have been stored or not.
func (s *Store) Swap(ctx context.Context, l *Ledger) error {
	revision, err := format.Swap(ctx, keyspace{store: s, cluster: s.cluster}, s.key, l, l.Revision)
	if err == nil {
		l.Revision = revision
	}
	return err
}

// CheckAccess fails unless etcd's user may write all of the cluster's keys. It writes
// none: etcd checks the permissions even of a transaction that does not take place.
func (s *Store) CheckAccess(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, key := range []string{s.key, s.prefix + "probe", s.lockKey() + lockName} {
		never := clientv3.Compare(clientv3.ModRevision(key), "=", -1)
		_, err := s.cluster.Txn(ctx).If(never).Then(clientv3.OpPut(key, "")).Else(clientv3.OpGet(key)).Commit()
		switch {
		case err == nil:
		case etcd.Explain(err, root) == nil:
			return fault.Unknown(s.explain(s.cluster, err))
		default:
			return s.explain(s.cluster, err)
		}
	}
	return nil
}

func (s *Store) lockKey() string { return lockPrefix + strings.TrimPrefix(s.key, ledgerPrefix) + "#" }

// Watch calls changed after each change of the ledger, until ctx ends. It is
// only a hint to look: it may miss a change while etcd is away.
func (s *Store) Watch(ctx context.Context, changed func()) {
	s.watch(ctx, s.key, func(string) { changed() })
}

func (s *Store) watch(ctx context.Context, key string, changed func(rest string), opts ...clientv3.OpOption) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// A watch that resumes on a restored etcd waits for a revision that is
		// far off, so none is kept for long.
		watch, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), time.Minute)
		defer cancel()
		for resp := range s.etcd.Main().Watch(watch, key, append(opts, clientv3.WithCreatedNotify())...) {
			if resp.Err() == nil && len(resp.Events) == 0 {
				changed("")
			}
			for _, event := range resp.Events {
				changed(strings.TrimPrefix(string(event.Kv.Key), key))
			}
		}
	}, time.Second)
}
