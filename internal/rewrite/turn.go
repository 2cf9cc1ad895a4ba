package rewrite

import (
	"context"

	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
)

// RunInTurn is Run for a caller that is no member. It refuses until every
// member of a cluster of several has confirmed writing the config's keys, and
// waits for any other rewrite to end.
func RunInTurn(ctx context.Context, opts Options) (result *Result, err error) {
	store, err := ledger.NewStore(opts.Etcd)
	if err != nil || opts.DryRun {
		return Run(ctx, opts) // a prefix that leaves no room for a ledger has no members
	}
	l, err := store.Load(ctx)
	if err != nil {
		return nil, &UnknownError{err}
	}
	if len(l.Members) < 2 {
		return Run(ctx, opts) // whose first write tells what the one server writes
	}
	in := plan.Input{Source: opts.Config, Published: opts.Config}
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
		err = &UnknownError{err}
	}
	return result, err
}
