package daemon

import (
	"context"
	"time"

	"k8s.io/utils/clock"
)

// signal wakes one goroutine, and never blocks the sender.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await reports false once ctx has ended.
func (s signal) await(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-s:
	}
	return ctx.Err() == nil
}

// awaitFor is await that also ends after an interval.
func (s signal) awaitFor(ctx context.Context, c clock.Clock, interval time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-c.After(interval):
	}
	return ctx.Err() == nil
}
