package daemon

import (
	"context"
	"fmt"
	"maps"
	"path"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// The pause after a rewrite that left work undone doubles between these.
const (
	minRewritePause = 5 * time.Second
	maxRewritePause = 5 * time.Minute
)

// rewriter carries out rewrite orders.
type rewriter struct {
	clock clock.PassiveClock
	order func() demand.Order
	// keyIDs changes when a KMS has turned its key.
	keyIDs func() map[string]string
	// rewrite completes the options, and waits for its turn among the members.
	rewrite func(context.Context, rewrite.Options) (*rewrite.Result, error)
	// onEnd is told of each rewrite. Its result may be nil.
	onEnd func(order demand.Order, began time.Time, result *rewrite.Result)

	// last is what the last rewrite was for, and retryAt when it may be repeated.
	last    rewriteBasis
	backoff time.Duration
	retryAt time.Time

	doubts atomic.Int64
	// running is the order of the rewrite in progress, or nil.
	running  atomic.Pointer[demand.Order]
	progress atomic.Pointer[status.Rewrite]
	failure  atomic.Pointer[status.Cause]
	// pause is why the rewrite in progress stands still.
	pause atomic.Pointer[status.Cause]
	// leftovers are what the last rewrite could not move, and no other will.
	leftovers atomic.Pointer[status.Cause]
	moved     atomic.Int64
}

func (r *rewriter) report() assess.Rewriter {
	return assess.Rewriter{Progress: r.progress.Load(), Failure: r.failure.Load(), Pause: r.pause.Load(), Leftovers: r.leftovers.Load()}
}

// rewriteBasis is all that a finished rewrite speaks for.
type rewriteBasis struct {
	order  demand.Order
	keyIDs map[string]string
	doubts int64
}

func (b rewriteBasis) same(other rewriteBasis) bool {
	return b.order.Same(other.order) && maps.Equal(b.keyIDs, other.keyIDs) && b.doubts == other.doubts
}

// doubt notes that objects may have become stale with no new order.
func (r *rewriter) doubt() { r.doubts.Add(1) }

// outdated reports whether the rewrite in progress, if any, has lost its order.
func (r *rewriter) outdated() bool {
	running, now := r.running.Load(), r.order()
	return running != nil && (now.Blocked != nil || now.SourceHash != running.SourceHash || !now.Wanted)
}

// sync rewrites if that is wanted and has not been done. It is woken after each pass.
func (r *rewriter) sync(ctx context.Context) time.Duration {
	order := r.order()
	if !order.Wanted || order.Blocked != nil {
		r.failure.Store(nil)
		r.leftovers.Store(nil)
		return loop.Idle
	}
	basis := rewriteBasis{order, r.keyIDs(), r.doubts.Load()}
	switch {
	case !basis.same(r.last):
		r.backoff = minRewritePause
	case (r.failure.Load() != nil || order.Needed) && r.clock.Now().After(r.retryAt):
		r.backoff = min(2*r.backoff, maxRewritePause)
	default:
		return loop.Idle
	}
	r.last = basis
	defer releaseMemory()
	began := r.clock.Now()
	result, cause := r.carryOut(ctx, order)
	if old := r.failure.Swap(cause); cause != nil && (old == nil || old.Message != cause.Message) {
		klog.FromContext(ctx).Error(nil, "The rewrite is not complete", "cause", text.SafeLines(cause.Message))
	}
	r.leftovers.Store(leftoversOf(result))
	r.retryAt = r.clock.Now().Add(r.backoff)
	r.onEnd(order, began, result)
	return loop.Idle
}

// carryOut runs one rewrite.
func (r *rewriter) carryOut(ctx context.Context, order demand.Order) (*rewrite.Result, *status.Cause) {
	r.running.Store(&order)
	defer r.running.Store(nil)
	defer r.progress.Store(nil)
	defer r.pause.Store(nil)

	log := klog.FromContext(ctx)
	result, err := r.rewrite(ctx, rewrite.Options{
		Config: order.Config,
		Notice: func(message string) {
			r.pause.Store(status.Converging.Because(status.Rewriting, "%s", message))
			log.Info("The rewrite is pausing", "cause", message)
		},
		Progress: func(done, total int64) {
			r.pause.Store(nil)
			if total > 0 && r.progress.Swap(&status.Rewrite{Done: done, Total: total}) == nil {
				log.Info("Rewriting", "stale", total)
			}
		},
	})
	if result != nil && result.Rewritten > 0 {
		r.moved.Add(result.Rewritten)
		log.Info("Rewrote objects", "rewritten", result.Rewritten, "remaining", result.Remaining, "labelled", result.Labelled)
		for _, c := range result.Changes {
			log.Error(nil, "The rewrite changed an object", "object", text.Safe(path.Join(c.Resource, c.Namespace, c.Name)), "cause", c.Reason)
		}
	}
	switch {
	case ctx.Err() != nil:
		r.doubt()
		return result, nil
	case err != nil:
		return result, status.Waiting.Because(status.RewriteFailed, "the rewrite failed, and will be tried again: %w", err)
	case !result.Settled:
		cause := status.Waiting.Because(status.RewriteFailed, "%s could not be rewritten", text.Count(result.Remaining-result.Leftover, "object"))
		if len(result.Failures) > 0 {
			f := result.Failures[0]
			cause.Message += fmt.Sprintf(", such as %s: %s", path.Join(f.Resource, f.Namespace, f.Name), f.Reason)
		}
		if result.Held > 0 { // in the message, since a warning shows no hint
			cause.Message += "; to let the rewrite change such objects, run " + plan.Approval(order.SourceHash, status.AllowChanges)
		}
		return result, cause.WithHint(`it will be tried again; if this lasts, "keyturn rewrite" names each object and why`)
	}
	return result, nil
}

func leftoversOf(result *rewrite.Result) *status.Cause {
	if result == nil || !result.Settled || result.Leftover == 0 {
		return nil
	}
	first := result.Leftovers[0]
	return status.Waiting.Because(status.Leftovers, "no rewrite can move %s in etcd, such as %s under %s: %s",
		text.Count(result.Leftover, "leftover"), text.Safe(first.Path), text.Safe(first.Key), first.Reason).
		WithHint(`"keyturn rewrite --dry-run" lists them; %s`, text.Safe(first.Hint))
}
