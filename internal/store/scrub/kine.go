package scrub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// kineRetains is how many of the latest revisions kine never compacts, by default.
	kineRetains = 1000
	// paddingRecord is an empty record that is written to make revisions.
	paddingRecord = "padding"
	// kinePatience covers the two rounds, five minutes apart, of kine's own compactions.
	kinePatience = 15 * time.Minute
)

// ErrRefused is in the error of Options.Renew if that went through every object,
// and left each either renewed or untouched.
var ErrRefused = errors.New("the API server does not take every object again")

// HasKine reports whether any of the clusters is kine.
func (r *Result) HasKine() bool {
	return slices.ContainsFunc(r.Clusters, func(c *Cluster) bool { return c.Kine })
}

// Pauses reports whether the plan has a member of etcd to defragment.
func (r *Result) Pauses() bool {
	return slices.ContainsFunc(r.Clusters, func(c *Cluster) bool { return !c.Kine })
}

// inspectKine returns nil for etcd, and for a cluster that does not answer.
func inspectKine(ctx context.Context, opts Options, client *etcd.Cluster) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	if kine, err := opts.Etcd.IsKine(ctx, client); !kine && !errors.Is(err, etcd.ErrOldKine) {
		return nil, nil
	}
	resp, err := client.Get(ctx, opts.Etcd.Prefix(), clientv3.WithCountOnly())
	if err != nil {
		return nil, fault.Unknown(err)
	}
	return &Cluster{Kine: true, Revision: resp.Header.Revision, Members: []Member{}, client: client}, nil
}

// Supersede leaves kine's old values only in rows that a compaction removes, and returns
// the revisions for Options.Before. A row keeps the value that it replaced for as long as
// it is the object's latest, so each object that may have an old value there is written again.
func (r *Result) Supersede(ctx context.Context, opts Options) (revisions []int64, err error) {
	store, err := ledger.NewStore(opts.Etcd)
	if err != nil {
		return nil, err
	}
	if err := store.Exclusively(ctx, func(ctx context.Context) error { return r.renew(ctx, store, opts) }); err != nil {
		return nil, err
	}
	asking, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	if revisions, err = Revisions(asking, opts.Etcd); err != nil {
		return nil, fault.Unknown(err)
	}
	for i, place := range store.Places() {
		if r.Clusters[i].Kine {
			if err := pad(ctx, place, revisions[i]+kineRetains); err != nil {
				return nil, fault.Unknown(err)
			}
		}
	}
	return revisions, nil
}

func (r *Result) renew(ctx context.Context, store *ledger.Store, opts Options) error {
	var debt Debt
	_, err := AmendDebt(ctx, store, func(d Debt) Debt {
		debt, d.Renewing = d, true
		return d
	})
	if err != nil {
		return fault.Unknown(err)
	}
	upTo := map[*etcd.Cluster]int64{}
	for i, c := range r.Clusters {
		switch {
		case !c.Kine:
		case i == 0 && debt.Owed() && !debt.Exposed:
			upTo[c.client] = debt.Until // any later write replaced a value that was in order
		default:
			upTo[c.client] = c.Revision
		}
	}
	refusal := opts.Renew(ctx, upTo, debt.Renewing)
	if refusal != nil && !errors.Is(refusal, ErrRefused) {
		return refusal
	}
	_, err = AmendDebt(ctx, store, func(d Debt) Debt {
		d.Renewing = false
		return d
	})
	return errors.Join(refusal, err)
}

// pad writes until the store has reached a revision. A quiet cluster would take hours.
func pad(ctx context.Context, place ledger.Place, revision int64) error {
	for {
		stored, err := place.Get(ctx, paddingRecord)
		if err != nil || stored.Revision >= revision {
			return err
		}
		if _, err := place.Put(ctx, paddingRecord, nil, stored.Revision); err != nil && !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
}

// compactKine checks the outcome, since a kine that compacts on a timer of its own says yes and does nothing.
func (c *Cluster) compactKine(ctx context.Context, opts Options) error {
	notice := opts.Notice
	err := wait.PollUntilContextTimeout(ctx, 5*time.Second, kinePatience, true, func(ctx context.Context) (bool, error) {
		if _, err := c.client.Compact(ctx, c.Revision); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return false, err
		}
		done, err := compacted(ctx, c.client, opts.Etcd.Prefix(), c.Revision)
		if !done && err == nil && notice != nil {
			notice(fmt.Sprintf("Waiting up to %s for kine, which compacts at times of its own.", kinePatience))
			notice = nil
		}
		return done, err
	})
	if err != nil {
		return fault.Unknown(fault.Errorf("kine has not compacted up to revision %d, so its rows still hold old values: %w", c.Revision, err).
			WithHint("see kine's log, its --compact-interval and its --compact-min-retain; then run this again"))
	}
	return nil
}
