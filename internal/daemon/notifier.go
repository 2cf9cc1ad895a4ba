package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// maxPendingEvents bounds the steps whose hooks have yet to run. The oldest give way.
const maxPendingEvents = 64

// notifier runs the postSwap hooks in order, outside the gate's passes: one that
// restarts the API server must neither hold up a pass nor be cancelled by an edit.
type notifier struct {
	hooks   *hooks.Hooks
	mu      sync.Mutex
	pending []hooks.Event
	failure atomic.Pointer[string]
}

func (n *notifier) add(event hooks.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pending = append(n.pending[max(0, len(n.pending)+1-maxPendingEvents):], event)
}

func (n *notifier) sync(ctx context.Context) time.Duration {
	n.mu.Lock()
	events := n.pending
	n.pending = nil
	n.mu.Unlock()
	for _, event := range events {
		if err := n.hooks.Run(ctx, hooks.PostSwap, event); err == nil {
			n.failure.Store(nil)
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "A hook failed after the step was published")
			n.failure.Store(new(fault.Message(err)))
		}
	}
	return loop.Idle
}
