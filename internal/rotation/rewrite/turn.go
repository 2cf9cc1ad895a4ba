package rewrite

import (
	"context"
	"fmt"

	"github.com/keyturn-project/keyturn/internal/config"
	cluster "github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// RunInTurn is Run for a command. It refuses while the daemons would, or while
// the API server is known not to write the config's keys. machine needs no
// Etcd, API or Source, and opts must have a Notice.
func RunInTurn(ctx context.Context, opts Options, machine cluster.Request) (*Result, error) {
	if opts.DryRun {
		return Run(ctx, opts)
	}
	if err := checkServer(ctx, opts, machine.Published); err != nil {
		return nil, err
	}
	store, err := ledger.NewStore(opts.Etcd)
	if err != nil {
		return Run(ctx, opts) // a prefix that leaves no room for a ledger has no members
	}
	machine.Etcd, machine.API, machine.Source = opts.Etcd, opts.API, opts.Config
	s := machine.Take(ctx)
	switch {
	case s.Ledger == nil:
		return nil, fault.Unknown(s.Unsure)
	case s.Unverified != nil && s.Unsure == nil:
		return nil, s.Unverified
	case len(s.Ledger.Members) == 0 && (s.Unsure == nil || s.Unsure.Reason != status.LedgerRestored):
		if len(s.Strangers) > 1 {
			opts.Notice(fmt.Sprintf("The cluster has %d API servers, and only one is checked. Any that has not loaded this config may fail to read what is rewritten.", len(s.Strangers)))
		}
		return Run(ctx, opts)
	case len(s.Peers)+len(s.Strangers) == 0:
		s.Self.Server = plan.Server{} // the first write tells what the one server writes
	}
	s.Published = opts.Config // the members' records say what is published
	if cause, _ := plan.Rewritable(s.Input); cause != nil {
		return nil, cause
	}
	return RunExclusively(ctx, store, opts)
}

// RunExclusively is Run, once no member is rewriting.
func RunExclusively(ctx context.Context, store *ledger.Store, opts Options) (result *Result, err error) {
	began := false
	err = store.Exclusively(ctx, func(ctx context.Context) (err error) {
		began = true
		result, err = Run(ctx, opts)
		return err
	})
	if result != nil && result.Rewritten > 0 {
		store.NoteRewrite(ctx)
	}
	if err != nil && !began {
		err = fault.Unknown(err)
	}
	return result, err
}

func checkServer(ctx context.Context, opts Options, published *config.File) error {
	const fallback = "the first write will show which key it uses."
	observed, err := opts.API.Observe(ctx)
	if err != nil {
		// Narrow credentials, or a proxy, may hide the metrics of a usable server.
		if _, err := opts.API.Bytes(ctx, apiserver.Request{Path: "/api"}); err != nil {
			return fault.Unknown(err)
		}
		opts.Notice("The API server does not show which config it has loaded; " + fallback)
		return nil
	}
	known, err := CheckWriteKeys(observed, opts.Config, opts.Resources, published)
	if !known && observed.Hash != "" {
		opts.Notice(fmt.Sprintf("The API server has loaded %s, which is not this config; %s", text.Safe(text.ShortHash(observed.Hash)), fallback))
	}
	return err
}
