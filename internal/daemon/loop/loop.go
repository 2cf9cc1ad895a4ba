// Package loop is the one shape that the daemon's background work takes: look at
// the state of things, act, and say when to look again.
package loop

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Sync does one round of a loop's work. It returns how long until the next round
// if nothing wakes the loop sooner, or Idle.
type Sync func(context.Context) time.Duration

// Idle is what a Sync returns to run again only when it is woken.
const Idle time.Duration = 0

// Loop runs one Sync, never twice at once. Wakes that come during a round are
// merged into one further round, so none is lost and no caller ever blocks.
type Loop struct {
	sync   Sync
	queue  workqueue.TypedInterface[struct{}]
	cancel atomic.Pointer[context.CancelFunc]
}

// New returns a loop that does nothing until Run.
func New(sync Sync) *Loop {
	return &Loop{sync: sync, queue: workqueue.NewTyped[struct{}]()}
}

// Wake asks for a round.
func (l *Loop) Wake() { l.queue.Add(struct{}{}) }

// Restart cancels the round in progress, and asks for another.
func (l *Loop) Restart() {
	if cancel := l.cancel.Load(); cancel != nil {
		(*cancel)()
	}
	l.Wake()
}

// Run begins with a round, and returns when ctx has ended.
func (l *Loop) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, l.queue.ShutDown)()
	// The queue's own delays cannot be moved later, and each round must replace the last one's.
	timer := time.AfterFunc(time.Hour, l.Wake)
	defer timer.Stop()
	l.Wake()
	for {
		item, _ := l.queue.Get()
		if ctx.Err() != nil {
			return
		}
		timer.Stop()
		if next := l.round(ctx); next != Idle {
			timer.Reset(next)
		}
		l.queue.Done(item)
	}
}

func (l *Loop) round(ctx context.Context) time.Duration {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.cancel.Store(&cancel)
	return l.sync(ctx)
}

// OnChange returns a function to be given each new state, one at a time. It calls
// act whenever the part of the state that aspect picks out has changed.
func OnChange[State any, Aspect comparable](aspect func(State) Aspect, act func()) func(State) {
	var last Aspect
	return func(state State) {
		if now := aspect(state); now != last {
			last = now
			act()
		}
	}
}
