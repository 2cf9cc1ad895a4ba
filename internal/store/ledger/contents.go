package ledger

import (
	"context"
	"errors"
	"slices"
	"unicode"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// Others reports whether this etcd has a ledger for another prefix, or any key that
// is not keyturn's. It is for when the cluster's own prefix is empty. A user that
// may not look is a tenant, whose prefix etcd's permissions have vouched for.
func (s *Store) Others(ctx context.Context) (bool, error) {
	// The ends are text, as kine on PostgreSQL takes nothing else.
	for _, span := range [][2]string{
		{"\x01", root},
		{ledgerPrefix + "/", clientv3.GetPrefixRangeEnd(ledgerPrefix + "/")},
		{clientv3.GetPrefixRangeEnd(root), string(unicode.MaxRune)},
	} {
		found, err := s.hasAny(ctx, s.etcd.Main(), span[0], clientv3.WithRange(span[1]))
		if !errors.Is(err, rpctypes.ErrPermissionDenied) && (found || err != nil) {
			return found, err
		}
	}
	return false, nil
}

// HoldsCluster reports whether this etcd has what only a cluster's main one has.
func (s *Store) HoldsCluster(ctx context.Context) (bool, error) {
	for _, resource := range []string{"namespaces", "secrets"} {
		if found, err := s.hasAny(ctx, s.etcd.For(resource), s.etcd.Prefix()+resource+"/", clientv3.WithPrefix()); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// hasAny reports whether a range has a key that an API server, or another cluster, may have written.
func (s *Store) hasAny(ctx context.Context, from *etcd.Cluster, start string, end clientv3.OpOption) (bool, error) {
	const enough = 8 // more than kine has of its own
	resp, err := s.get(ctx, from, start, end, clientv3.WithKeysOnly(), clientv3.WithLimit(enough))
	if err != nil {
		return false, err
	}
	return resp.More || slices.ContainsFunc(resp.Kvs, func(kv *mvccpb.KeyValue) bool {
		return string(kv.Key) != s.key && !etcd.IsKineOwn(string(kv.Key))
	}), nil
}
