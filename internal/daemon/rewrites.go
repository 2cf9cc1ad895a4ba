package daemon

import (
	"context"
	"time"

	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

func (d *daemon) rewriteOrder() demand.Order {
	s := d.gate.Snapshot()
	if len(d.kms.Lost()) == 0 || s.Survey == nil {
		return s.Rewrite
	}
	return d.gate.Rewrites.Rescue(s.Rewrite, s.Survey.Input)
}

func (d *daemon) rewrite(ctx context.Context, opts rewrite.Options) (*rewrite.Result, error) {
	opts.Etcd, opts.API = d.Cluster.Etcd, d.Cluster.API
	opts.Concurrency, opts.QPS = d.RewriteConcurrency, d.RewriteQPS
	opts.AllowChanges = d.gate.Requests.Allows(status.AllowChanges)
	result, err := rewrite.RunExclusively(ctx, d.store, opts)
	if result != nil && result.Rewritten > 0 {
		d.dir.Note(ctx, statedir.RewriteEvent(d.clock.Now(), result.Rewritten, result.Remaining, result.Revision))
	}
	return result, err
}

func (d *daemon) onRewrite(order demand.Order, began time.Time, result *rewrite.Result) {
	if result != nil && result.Rewritten > 0 {
		d.loops.audit.Wake()
		d.kms.Rescan()
	}
	if result != nil && result.Settled {
		d.gate.Rewrites.Fulfil(order, result.Rewritten)
		d.rotator.Rewritten(rotation.Proof{Order: order, Began: began, Revision: result.Revision})
	}
	d.gate.Rescan()
	d.reloader.Reload()
}

// syncMoves returns the loop.Sync that looks again after anyone has moved objects.
func (d *daemon) syncMoves() loop.Sync {
	seen := int64(-1)
	return func(ctx context.Context) time.Duration {
		record, err := d.store.Get(ctx, ledger.RewriteRecord)
		if err != nil {
			return loop.Idle // the watch wakes it when etcd is back
		}
		if seen >= 0 && record.Revision != seen {
			d.loops.audit.Wake()
			d.gate.Rewrites.Moved()
			d.gate.Rescan()
			d.reloader.Reload()
		}
		seen = record.Revision
		return loop.Idle
	}
}
