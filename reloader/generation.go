package reloader

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/kms"
)

// generation is a set from the moment it goes live until it is closed.
type generation struct {
	set        *kms.Set
	stopProbes context.CancelFunc

	// counted is false for a set of static keys. Closing it cannot harm a call,
	// so its calls are spared a counter that every core would contend for.
	counted bool
	// users is the calls in flight, plus one for as long as the set is live.
	users   atomic.Int64
	drained chan struct{}

	refreshing sync.Mutex
	mu         sync.Mutex
	health     []kms.Health
}

// swap makes set live, and takes charge of closing it. health may be nil for a
// set that has not been checked. If from is not nil, set is a replacement for
// that generation alone, and is dropped if another has gone live since.
func (r *Reloader) swap(runCtx context.Context, from *generation, set *kms.Set, health []kms.Health) {
	r.swapping.Lock()
	defer r.swapping.Unlock()
	old := r.live.Load()
	if from != nil && (from != old || r.stopped.Load()) {
		set.Close()
		return
	}

	if health == nil {
		for _, entry := range (*config.File)(set.Config()).KMSEntries() {
			health = append(health, kms.Health{Provider: entry.Key.String(), Err: errUnchecked})
		}
	}
	probeCtx, stopProbes := context.WithCancel(runCtx)
	g := &generation{set: set, stopProbes: stopProbes, counted: len(health) > 0, drained: make(chan struct{}, 1), health: slices.Clone(health)}
	g.users.Store(1)
	r.live.Store(g)
	for i, first := range health {
		r.background.Go(func() { r.probe(runCtx, probeCtx, g, i, first) })
	}

	if old == nil {
		close(r.decided)
		return
	}
	old.stopProbes()
	old.release()
	r.background.Go(func() {
		select {
		case <-old.drained:
		case <-runCtx.Done():
		}
		old.set.Close()
	})
}

// stop fails all later calls and closes the live set.
func (r *Reloader) stop() {
	r.swapping.Lock()
	defer r.swapping.Unlock()
	r.stopped.Store(true)
	if g := r.live.Load(); g != nil {
		g.stopProbes()
		g.set.Close()
	} else {
		close(r.decided)
	}
}

// acquire returns the live generation, which stays open until its release if
// it is counted.
func (r *Reloader) acquire(ctx context.Context) (*generation, error) {
	for {
		g := r.live.Load()
		switch {
		case r.stopped.Load():
			return nil, unavailable(errStopped)
		case g == nil:
			if err := r.awaitFirst(ctx); err != nil {
				return nil, err
			}
			continue
		case !g.counted:
			return g, nil
		}
		g.users.Add(1)
		if r.live.Load() == g { // so the count had not yet dropped to zero
			return g, nil
		}
		g.release()
	}
}

func (g *generation) release() {
	if g.users.Add(-1) == 0 {
		select {
		case g.drained <- struct{}{}:
		default: // an acquire that lost to the swap has brought it to zero again
		}
	}
}
