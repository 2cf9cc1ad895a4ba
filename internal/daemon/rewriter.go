package daemon

import (
	"context"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// The pause after a rewrite that left work undone doubles between these.
const (
	minRewritePause = 5 * time.Second
	maxRewritePause = 5 * time.Minute
)

// rewriter carries out the gate's rewrite orders.
type rewriter struct {
	clock clock.PassiveClock
	order func() gate.RewriteOrder
	// keyIDs changes when a KMS has turned its key.
	keyIDs func() string
	// rewrite completes the options, and waits for its turn among the members.
	rewrite func(context.Context, rewrite.Options) (*rewrite.Result, error)
	// onEnd is told of each rewrite. Its result may be nil.
	onEnd func(order gate.RewriteOrder, began time.Time, result *rewrite.Result)

	wake signal
	// again is set when objects may have become stale with no new order.
	again    atomic.Bool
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

func (r *rewriter) run(ctx context.Context) {
	var last gate.RewriteOrder
	var lastKeyIDs string
	var retryAt time.Time
	pause := minRewritePause
	for r.wake.await(ctx) {
		order, keyIDs := r.order(), r.keyIDs()
		if !order.Wanted || order.Blocked != nil {
			r.failure.Store(nil)
			r.leftovers.Store(nil)
			continue
		}
		switch {
		case r.again.Swap(false) || !order.Same(last) || keyIDs != lastKeyIDs:
			pause = minRewritePause
		case (r.failure.Load() != nil || order.Needed) && r.clock.Now().After(retryAt):
			pause = min(2*pause, maxRewritePause)
		default:
			continue
		}
		last, lastKeyIDs = order, keyIDs
		began := r.clock.Now()
		result, cause := r.carryOut(ctx, order)
		if old := r.failure.Swap(cause); cause != nil && (old == nil || old.Message != cause.Message) {
			klog.FromContext(ctx).Error(nil, "The rewrite is not complete", "cause", text.SafeLines(cause.Message))
		}
		r.leftovers.Store(leftoversOf(result))
		retryAt = r.clock.Now().Add(pause)
		r.onEnd(order, began, result)
	}
}

// carryOut runs one rewrite, for as long as its order stands.
func (r *rewriter) carryOut(ctx context.Context, order gate.RewriteOrder) (*rewrite.Result, *status.Cause) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer r.progress.Store(nil)
	defer r.pause.Store(nil)
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		for r.wake.await(ctx) {
			if now := r.order(); now.Blocked != nil || now.SourceHash != order.SourceHash || !now.Wanted {
				cancel()
			}
		}
	})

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
		log.Info("Rewrote objects", "rewritten", result.Rewritten, "remaining", result.Remaining)
	}
	switch {
	case ctx.Err() != nil:
		r.again.Store(true)
		return result, nil
	case err != nil:
		return result, status.Waiting.Because(status.RewriteFailed, "the rewrite failed, and will be tried again: %w", err)
	case !result.Settled:
		cause := status.Waiting.Because(status.RewriteFailed, "%s could not be rewritten", text.Count(result.Remaining-result.Leftover, "object"))
		if len(result.Failures) > 0 {
			f := result.Failures[0]
			cause.Message += fmt.Sprintf(", such as %s: %s", path.Join(f.Resource, f.Namespace, f.Name), f.Reason)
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
