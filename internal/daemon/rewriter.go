package daemon

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// The pause after a rewrite that left work undone doubles between these.
const (
	minRewritePause = 5 * time.Second
	maxRewritePause = 5 * time.Minute
)

// rewriter carries out the gate's rewrite orders.
type rewriter struct {
	wake signal
	// again is set when objects may have become stale with no new order.
	again    atomic.Bool
	progress atomic.Pointer[status.Rewrite]
	failure  atomic.Pointer[status.Cause]
	moved    atomic.Int64
}

func (d *daemon) runRewrites(ctx context.Context) {
	r := &d.rewriter
	var last gate.RewriteOrder
	var lastKeyIDs string
	var retryAt time.Time
	pause := minRewritePause
	for r.wake.await(ctx) {
		view, keyIDs := d.gate.View(), d.keyIDs()
		order := view.Rewrite
		if !order.Wanted || order.Blocked != nil {
			r.failure.Store(nil)
			continue
		}
		unfinished := r.failure.Load() != nil || view.Status.Reason == status.Rewriting
		switch {
		case r.again.Swap(false) || !order.Same(last) || keyIDs != lastKeyIDs:
			pause = minRewritePause
		case unfinished && time.Now().After(retryAt):
			pause = min(2*pause, maxRewritePause)
		default:
			continue
		}
		last, lastKeyIDs = order, keyIDs
		cause := d.rewrite(ctx, order)
		if old := r.failure.Swap(cause); cause != nil && (old == nil || old.Message != cause.Message) {
			klog.FromContext(ctx).Error(nil, "The rewrite is not complete", "cause", text.SafeLines(cause.Message))
		}
		retryAt = time.Now().Add(pause)
		d.gate.Rescan()
		d.reloader.Reload()
	}
}

// keyIDs changes when a KMS has turned its key.
func (d *daemon) keyIDs() string {
	var ids []string
	for _, h := range d.reloader.Health() {
		ids = append(ids, h.KeyID)
	}
	return fmt.Sprint(ids)
}

// rewrite runs one rewrite, for as long as its order stands.
func (d *daemon) rewrite(ctx context.Context, order gate.RewriteOrder) *status.Cause {
	r := &d.rewriter
	ctx, cancel := context.WithCancel(ctx)
	watching := make(chan struct{})
	defer func() {
		cancel()
		<-watching
		r.progress.Store(nil)
	}()
	go func() {
		defer close(watching)
		for r.wake.await(ctx) {
			if now := d.gate.View().Rewrite; now.Blocked != nil || now.SourceHash != order.SourceHash || !now.Wanted {
				cancel()
			}
		}
	}()

	log := klog.FromContext(ctx)
	var result *rewrite.Result
	err := d.store.Exclusively(ctx, func(ctx context.Context) (err error) {
		result, err = rewrite.Run(ctx, rewrite.Options{
			Etcd: d.Cluster.Etcd, API: d.Cluster.API, Config: order.Config, Concurrency: d.RewriteConcurrency, QPS: d.RewriteQPS,
			Notice: func(message string) { log.Info("The rewrite is pausing", "cause", message) },
			Progress: func(done, total int64) {
				if total > 0 && r.progress.Swap(&status.Rewrite{Done: done, Total: total}) == nil {
					log.Info("Rewriting", "stale", total)
				}
			},
		})
		return err
	})
	if result != nil && result.Rewritten > 0 {
		r.moved.Add(result.Rewritten)
		d.auditor.again.Store(true)
		log.Info("Rewrote objects", "rewritten", result.Rewritten, "remaining", result.Remaining)
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		r.again.Store(true)
		return nil
	case err != nil:
		return status.Waiting.Because(status.RewriteFailed, "the rewrite failed, and will be tried again: %w", err)
	case !result.Complete:
		cause := status.Waiting.Because(status.RewriteFailed, "%s could not be rewritten", text.Count(result.Remaining, "object"))
		if len(result.Failures) > 0 {
			f := result.Failures[0]
			cause.Message += fmt.Sprintf(", such as %s: %s", path.Join(f.Resource, f.Namespace, f.Name), f.Reason)
		}
		return cause.WithHint(`it will be tried again; if this lasts, "keyturn rewrite" names each object and why`)
	}
	d.gate.Rewritten(order, result.Rewritten)
	return nil
}

func (r *rewriter) amend(s *status.Status, order gate.RewriteOrder) {
	s.Rewrite = r.progress.Load()
	switch failure := r.failure.Load(); {
	case failure != nil && order.Wanted && s.Reason == status.Rewriting:
		s.Cause = *failure
	case failure != nil && order.Wanted:
		s.Warnings = append(s.Warnings, failure.Message)
	case s.Rewrite != nil && (s.Phase == status.InSync || s.Reason == status.Draining || s.Reason == status.Rewriting):
		s.Cause = *status.Converging.Because(status.Rewriting, "moving %s to the write key", text.Count(s.Rewrite.Total, "object"))
	}
}
