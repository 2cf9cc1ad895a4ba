package rewrite

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	cluster "github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// RunInTurn is Run for a command. It refuses while the daemons would, or while
// the API server is known not to write the config's keys. With no daemons it sees
// only one server, and refuses if there are more unless serversReady is the
// operator's word for them. machine needs no Etcd, API or Source, and opts must
// have a Notice.
func RunInTurn(ctx context.Context, opts Options, machine cluster.Request, serversReady bool) (*Result, error) {
	if opts.DryRun {
		return Run(ctx, opts)
	}
	opts.Published = machine.Published
	if err := checkServer(ctx, opts, machine.Published); err != nil {
		return nil, err
	}
	store, err := ledger.NewStore(opts.Etcd)
	if err != nil { // a prefix that leaves no room for a ledger has no members
		if !serversReady {
			return nil, unseenServers(fmt.Errorf("the API servers cannot be counted: %w", err))
		}
		opts.PeersLag = rotation.KeyIDLag
		return Run(ctx, opts)
	}
	machine.Etcd = opts.Etcd
	machine.API = opts.API
	machine.Source = opts.Config
	s := machine.Take(ctx)
	if len(s.Peers)+len(s.Strangers) > 0 {
		opts.PeersLag = rotation.KeyIDLag
	}
	switch {
	case s.Ledger == nil:
		return nil, fault.Unknown(s.MembersUnknown)
	case s.FailedPremise != nil && s.MembersUnknown == nil:
		return nil, s.FailedPremise
	case len(s.Ledger.Members) == 0 && (s.MembersUnknown == nil || s.MembersUnknown.Reason != status.LedgerRestored):
		switch {
		case serversReady:
		case len(s.Strangers) > 0:
			return nil, unseenServers(errors.New("the cluster has more than one API server, and no daemons to say what each has loaded"))
		case s.MembersUnknown != nil:
			return nil, fault.Unknown(s.MembersUnknown)
		}
		result, err := Run(ctx, opts)
		noteOldValues(ctx, store, result)
		return result, err
	case len(s.Peers)+len(s.Strangers) == 0:
		s.Self.Server = plan.Server{} // the first write tells what the one server writes
	}
	s.Published = opts.Config // the members' records say what is published
	if cause, _ := plan.Rewritable(s.Input); cause != nil {
		return nil, cause
	}
	return RunExclusively(ctx, store, opts)
}

func unseenServers(cause error) error {
	return fault.Unknown(fault.Errorf("nothing was rewritten: %w; a server that lacks the write key could read none of what is moved", cause).
		WithHint("run keyturn beside each API server; or make sure that each has loaded this config, and pass --servers-ready"))
}

// RunExclusively is Run, once no member is rewriting.
func RunExclusively(ctx context.Context, store *ledger.Store, opts Options) (result *Result, err error) {
	began := false
	err = store.Exclusively(ctx, func(ctx context.Context) (err error) {
		began = true
		result, err = Run(ctx, opts)
		return err
	})
	noteOldValues(ctx, store, result)
	if result != nil && result.Rewritten > 0 {
		store.NoteRewrite(ctx)
	}
	if err != nil && !began {
		err = fault.Unknown(err)
	}
	return result, err
}

// noteOldValues records that the objects' old values call for a scrub. It does so after
// an interruption too, as the next run may find nothing left. result may be nil.
func noteOldValues(ctx context.Context, store *ledger.Store, result *Result) {
	if result == nil || result.Rewritten == 0 {
		return
	}
	_, err := scrub.AmendDebt(context.WithoutCancel(ctx), store, func(d scrub.Debt) scrub.Debt {
		return d.AfterRewrite(result.Revision, result.FromPlaintext, result.Settled)
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, `Cannot record that old values remain in etcd; "keyturn scrub" removes them`)
	}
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
