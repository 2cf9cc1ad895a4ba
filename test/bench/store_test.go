package bench

import (
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// createSecrets goes through the API, because managed fields are much of what a
// Secret costs to decode and to update.
func createSecrets(b *testing.B, api *testenv.APIServer, count, size int) {
	var group errgroup.Group
	group.SetLimit(32)
	for i := range count {
		group.Go(func() error { return api.PutSecret("default", testenv.SecretName(i), strings.Repeat("x", size)) })
	}
	fx.Must(b, group.Wait())
}

// putsOf returns the writes that would put back all that is under a prefix.
func putsOf(b *testing.B, store *testenv.Etcd, prefix string) (puts []clientv3.Op) {
	stored, err := store.Client.Get(b.Context(), prefix, clientv3.WithPrefix())
	fx.Must(b, err)
	for _, kv := range stored.Kvs {
		puts = append(puts, clientv3.OpPut(string(kv.Key), string(kv.Value)))
	}
	return puts
}

// putAll takes the first value's size for that of all.
func putAll(b *testing.B, store *testenv.Etcd, puts []clientv3.Op) {
	// etcd takes 128 operations and 1.5 MiB in one request.
	for ops := range slices.Chunk(puts, max(1, min(128, 1<<20/len(puts[0].ValueBytes())))) {
		_, err := store.Client.Txn(b.Context()).Then(ops...).Commit()
		fx.Must(b, err)
	}
}
