package survey

import (
	"context"
	"path"
	"slices"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// Store is the real Etcd, and the ledger in it.
type Store struct {
	*ledger.Store
	Client *etcd.Client
	// Keys returns the transformers that decrypt Leases, or nil if there are none.
	Keys func() value.ResourceTransformers
}

// Leases implements Etcd.
func (s Store) Leases(ctx context.Context) ([]ledger.Lease, bool, error) {
	return s.Store.Leases(ctx, s.Keys())
}

// Scan implements Etcd.
func (s Store) Scan(ctx context.Context, q plan.Question, known []config.Shape) (plan.Stored, bool, error) {
	opts := scan.Options{Depth: scan.Prefixes, Resources: q.Wants, Known: known}
	if q.Reader != nil {
		opts.Depth = scan.Seeds
	}
	stored, result, err := Read(ctx, s.Client, q, opts)
	return stored, err == nil && result.Empty, err
}

// Read answers q by a scan with opts.
func Read(ctx context.Context, client *etcd.Client, q plan.Question, opts scan.Options) (plan.Stored, *scan.Result, error) {
	type row struct {
		resource string
		key      config.Key
	}
	unreadable, visit := map[string]row{}, opts.Visit
	opts.Config = q.Reader
	var unmapped []plan.Unmapped
	opts.Visit = func(o scan.Object) error {
		if o.Resource == "" {
			unmapped = withUnmapped(unmapped, o)
		}
		if o.Err != nil && len(q.Held) > 0 {
			unreadable[o.Path] = row{o.Resource, o.Key}
		}
		if visit == nil {
			return nil
		}
		return visit(o)
	}
	result, err := scan.Run(ctx, scan.Etcd(client), opts)
	if err != nil {
		return plan.Stored{}, nil, err
	}

	// An object is lost only if each held file is seen to fail on it too.
	opts.Progress = nil
	opts.Resources = func(resource string) bool {
		return slices.ContainsFunc(result.Usage, func(u scan.Usage) bool { return u.Resource == resource && u.Unreadable > 0 })
	}
	for _, held := range q.Held {
		if len(unreadable) == 0 {
			break
		}
		still := map[string]row{}
		opts.Config = held
		opts.Visit = func(o scan.Object) error {
			if r, ok := unreadable[o.Path]; ok && o.Err != nil {
				still[o.Path] = r
			}
			return nil
		}
		_, _ = scan.Run(ctx, scan.Etcd(client), opts) // what it does not get to is not lost
		unreadable = still
	}
	lost := map[row]int64{}
	for _, r := range unreadable {
		lost[r]++
	}

	stored := plan.Stored{Question: q, Revision: result.Revision, Unmapped: unmapped}
	for _, u := range result.Usage {
		last := len(stored.Usage) - 1
		switch {
		case u.Resource == "":
		case last >= 0 && stored.Usage[last].Resource == u.Resource && stored.Usage[last].Key == u.Key: // another KMS key ID
			stored.Usage[last].Objects += u.Objects
			stored.Usage[last].Unreadable += u.Unreadable
		default:
			stored.Usage = append(stored.Usage, plan.Usage{
				Resource: u.Resource, Key: u.Key, Objects: u.Objects, Unreadable: u.Unreadable, Lost: lost[row{u.Resource, u.Key}],
			})
		}
	}
	return stored, result, nil
}

// withUnmapped keeps a value for each key and, while they are few, for each directory.
func withUnmapped(values []plan.Unmapped, o scan.Object) []plan.Unmapped {
	const many = 1000
	standsFor := func(u plan.Unmapped) bool {
		return u.Key == o.Key && (len(values) >= many || path.Dir(u.Path) == path.Dir(o.Path))
	}
	if slices.ContainsFunc(values, standsFor) {
		return values
	}
	return append(values, plan.Unmapped{Path: o.Path, Key: o.Key})
}
