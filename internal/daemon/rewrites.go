package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

func (d *daemon) wireRewriter() {
	d.rewriter = rewriter{
		clock: d.clock, wake: newSignal(), order: d.rewriteOrder, rewrite: d.rewrite, onEnd: d.onRewrite,
		keyIDs: func() string { return fmt.Sprint(d.keyIDs()) },
	}
}

// rewriteOrder is the gate's, unless that would stand in the way of a rescue.
// While a key is lost nothing is published, so waiting for the source's write
// keys would be for ever. The objects go to those of the published file.
func (d *daemon) rewriteOrder() gate.RewriteOrder {
	s := d.gate.Snapshot()
	if len(d.kms.Lost()) == 0 || s.Rewrite.Blocked == nil || s.Survey == nil || s.Survey.Published == nil {
		return s.Rewrite
	}
	in := s.Survey.Input
	in.Source = in.Published
	rescue := gate.RewriteOrder{Wanted: s.Rewrite.Wanted || d.AutoRewrite, Config: in.Published, SourceHash: in.Published.Hash()}
	rescue.Blocked, _ = plan.Rewritable(in)
	return rescue
}

func (d *daemon) rewrite(ctx context.Context, opts rewrite.Options) (*rewrite.Result, error) {
	opts.Etcd, opts.API, opts.Concurrency, opts.QPS = d.Cluster.Etcd, d.Cluster.API, d.RewriteConcurrency, d.RewriteQPS
	result, err := rewrite.RunExclusively(ctx, d.store, opts)
	if result != nil && result.Rewritten > 0 {
		d.log(ctx, statedir.RewriteEvent(d.clock.Now(), result.Rewritten, result.Remaining, result.Revision))
	}
	return result, err
}

func (d *daemon) onRewrite(order gate.RewriteOrder, began time.Time, result *rewrite.Result) {
	if result != nil && result.Rewritten > 0 {
		d.auditor.again.Store(true)
		d.kms.Rescan()
	}
	if result != nil && result.Settled {
		d.gate.Rewritten(order, result.Rewritten)
		d.finisher.proof.Store(&proof{order, began, result.Revision})
	}
	d.gate.Rescan()
	d.reloader.Reload()
}

// watchRewrites looks again after anyone has moved objects.
func (d *daemon) watchRewrites(ctx context.Context) {
	seen := int64(-1)
	d.store.WatchRecords(ctx, ledger.RewriteRecord, func() {
		record, err := d.store.Get(ctx, ledger.RewriteRecord)
		if err != nil {
			return
		}
		if seen >= 0 && record.Revision != seen {
			d.auditor.again.Store(true)
			d.gate.Moved()
			d.reloader.Reload()
		}
		seen = record.Revision
	})
}
