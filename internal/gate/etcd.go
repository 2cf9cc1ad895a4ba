package gate

import (
	"context"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/etcd"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/scan"
)

// Etcd is the real Cluster.
type Etcd struct {
	*ledger.Store
	ledger.Plugins
	Client *etcd.Client
	// Keys returns the transformers that decrypt Leases, or nil if there are none.
	Keys func() value.ResourceTransformers
}

var _ Cluster = Etcd{}

// Leases implements Cluster.
func (e Etcd) Leases(ctx context.Context) ([]ledger.Lease, bool, error) {
	return e.Store.Leases(ctx, e.Keys())
}

// Scan implements Cluster.
func (e Etcd) Scan(ctx context.Context, q plan.Question, known []config.Shape) (plan.Stored, bool, error) {
	opts := scan.Options{Depth: scan.Prefixes, Resources: q.Wants, Known: known}
	if q.Reader != nil {
		opts.Config, opts.Depth = q.Reader, scan.Seeds
	}
	result, err := scan.Run(ctx, scan.Etcd(e.Client), opts)
	if err != nil {
		return plan.Stored{}, false, err
	}
	return Stored(q, result), result.Empty, nil
}

// Stored makes a scan's result the answer to q.
func Stored(q plan.Question, result *scan.Result) plan.Stored {
	stored := plan.Stored{Question: q, Unmapped: result.Unmapped}
	for _, u := range result.Usage {
		if u.Resource != "" {
			stored.Usage = append(stored.Usage, plan.Usage{Resource: u.Resource, Key: u.Key, Objects: u.Objects, Unreadable: u.Unreadable})
		}
	}
	return stored
}
