package rewrite

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
)

// RunInTurn is Run for a caller that is no member. It refuses until every
// member of a cluster of several has confirmed writing the config's keys and
// no API server is without one, and waits for any other rewrite to end. published, which may
// be nil, is the config that the API server has: Leases may be under its keys.
func RunInTurn(ctx context.Context, opts Options, published *config.File) (result *Result, err error) {
	store, err := ledger.NewStore(opts.Etcd)
	if err != nil || opts.DryRun {
		return Run(ctx, opts) // a prefix that leaves no room for a ledger has no members
	}
	l, err := store.Load(ctx)
	if err != nil {
		return nil, fault.Unknown(err)
	}
	leases, err := store.LeasesUnder(ctx, cmp.Or(published, opts.Config))
	if err != nil {
		return nil, fault.Unknown(err)
	}
	in := plan.Input{Source: opts.Config, Published: opts.Config, Strangers: l.Strangers(leases, "", time.Now())}
	if len(l.Members) == 0 && len(in.Strangers) > 1 && opts.Notice != nil {
		opts.Notice(fmt.Sprintf("The cluster has %d API servers, and only one is checked. Any that has not loaded this config may fail to read what is rewritten.", len(in.Strangers)))
	}
	if len(l.Members) == 0 || len(l.Members) == 1 && len(in.Strangers) == 0 {
		return Run(ctx, opts) // whose first write tells what the one server writes
	}
	for _, name := range l.Names() {
		m := l.Members[name]
		in.Peers = append(in.Peers, plan.Member{Name: name, Server: m.Server, SourceHash: m.SourceHash, Trouble: m.Trouble})
	}
	if cause, _ := plan.Rewritable(in); cause != nil {
		return nil, cause
	}
	began := false
	err = store.Exclusively(ctx, func(ctx context.Context) (err error) {
		began = true
		result, err = Run(ctx, opts)
		return err
	})
	if err != nil && !began {
		err = fault.Unknown(err)
	}
	return result, err
}
