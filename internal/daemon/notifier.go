package daemon

import (
	"context"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// notifier runs the postSwap hooks in order, outside the loop: one that restarts
// the API server must neither hold up a pass nor be cancelled by an edit.
type notifier struct {
	events  chan hooks.Event
	failure atomic.Pointer[string]
}

// add never blocks. If hooks have fallen far behind, the oldest event gives way.
func (n *notifier) add(event hooks.Event) {
	for {
		select {
		case n.events <- event:
			return
		default:
		}
		select {
		case <-n.events:
		default:
		}
	}
}

func (n *notifier) run(ctx context.Context, h *hooks.Hooks) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-n.events:
			if err := h.Run(ctx, hooks.PostSwap, event); err == nil {
				n.failure.Store(nil)
			} else if ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "A hook failed after the step was published")
				n.failure.Store(new(fault.Message(err)))
			}
		}
	}
}
