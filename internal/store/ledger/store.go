package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// keyturn's keys in etcd. Each is followed by the API server's prefix, so that
// clusters which share an etcd do not share a ledger.
const (
	root         = "/keyturn/"
	ledgerPrefix = root + "ledger"
	lockPrefix   = root + "rewrite"
)

const requestTimeout = 3 * time.Second

// ErrConflict means that the ledger has changed since it was loaded.
var ErrConflict = errors.New("another member changed the ledger first")

// Store is the ledger's place in etcd.
type Store struct {
	etcd *etcd.Client
	key  string
}

// NewStore returns the store of the cluster that client reads.
func NewStore(client *etcd.Client) (*Store, error) {
	if strings.HasPrefix(root, client.Prefix()) || strings.HasPrefix(client.Prefix(), root) {
		return nil, fmt.Errorf("--etcd-prefix %s overlaps %s, where keyturn keeps its ledger", client.Prefix(), root)
	}
	return &Store{client, ledgerPrefix + strings.TrimSuffix(client.Prefix(), "/")}, nil
}

func (s *Store) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer in %s: it is down, has lost its quorum, or refuses the TLS settings", requestTimeout)
	}
	return fmt.Errorf("etcd at %s: %w", strings.Join(s.etcd.Main().Endpoints(), ", "), cmp.Or(etcd.Explain(err, "/keyturn/"), err))
}

func (s *Store) get(ctx context.Context, from clientv3.KV, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := from.Get(ctx, key, opts...)
	if err != nil {
		return nil, s.explain(err)
	}
	return resp, nil
}

// Load reads the ledger, linearizably. If there is none, it returns a new one.
func (s *Store) Load(ctx context.Context) (*Ledger, error) {
	resp, err := s.get(ctx, s.etcd.Main(), s.key)
	if err != nil {
		return nil, err
	}
	if len(resp.Kvs) == 0 {
		return New(), nil
	}
	l, err := Decode(resp.Kvs[0].Value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.key, err)
	}
	l.Revision = resp.Kvs[0].ModRevision
	return l, nil
}

// Swap stores l if the key is still at l.Revision, and updates that. After an
// error other than ErrConflict, l may have been stored or not.
func (s *Store) Swap(ctx context.Context, l *Ledger) error {
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	revision, err := s.swap(ctx, l.Revision, s.key, data)
	if err == nil {
		l.Revision = revision
	}
	return err
}

func (s *Store) swap(ctx context.Context, revision int64, key string, data []byte) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", revision)
	resp, err := s.etcd.Main().Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, string(data))).Commit()
	if err != nil {
		return 0, s.explain(err)
	}
	if !resp.Succeeded {
		return 0, ErrConflict
	}
	return resp.Header.Revision, nil
}

// Others reports whether this etcd has a ledger for any other prefix.
func (s *Store) Others(ctx context.Context) (bool, error) {
	resp, err := s.get(ctx, s.etcd.Main(), ledgerPrefix+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(2))
	if err != nil {
		return false, err
	}
	return len(resp.Kvs) > 1 || (len(resp.Kvs) == 1 && string(resp.Kvs[0].Key) != s.key), nil
}

// HoldsCluster reports whether this etcd has what only a cluster's main one has.
func (s *Store) HoldsCluster(ctx context.Context) (bool, error) {
	for _, resource := range []string{"namespaces", "secrets"} {
		if found, err := s.hasAny(ctx, s.etcd.For(resource), s.etcd.Prefix()+resource+"/"); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func (s *Store) hasAny(ctx context.Context, from clientv3.KV, prefix string) (bool, error) {
	resp, err := s.get(ctx, from, prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(1))
	return err == nil && len(resp.Kvs) > 0, err
}

// Watch calls changed after each change of the ledger, until ctx ends. It is
// only a hint to look: it may miss a change while etcd is away.
func (s *Store) Watch(ctx context.Context, changed func()) { s.watch(ctx, s.key, changed) }

func (s *Store) watch(ctx context.Context, key string, changed func(), opts ...clientv3.OpOption) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// A watch that resumes on a restored etcd waits for a revision that is
		// far off, so none is kept for long.
		watch, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), time.Minute)
		defer cancel()
		for resp := range s.etcd.Main().Watch(watch, key, append(opts, clientv3.WithCreatedNotify())...) {
			if resp.Err() == nil {
				changed()
			}
		}
	}, time.Second)
}
