package rewrite

import (
	"context"
	"sync"
	"time"
)

// slowWrite is Kubernetes' own objective for 99 of 100 writes.
const slowWrite = time.Second

// pace says how many objects may be in flight. As with TCP's window, a sign of
// strain halves it, and each windowful of prompt answers adds one.
type pace struct {
	most int

	mu               sync.Mutex
	window, inFlight int
	prompt           int
	// cutAt is when the window was last halved. The requests that were in flight
	// then all met the same trouble, and count once.
	cutAt time.Time
	// freed has a token whenever there may be a place.
	freed chan struct{}
}

func newPace(most int) *pace { return &pace{most: most, window: most, freed: make(chan struct{}, 1)} }

// enter waits for a place. Its calls do not overlap.
func (p *pace) enter(ctx context.Context) error {
	for !p.tryEnter() {
		select {
		case <-p.freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (p *pace) tryEnter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inFlight >= p.window {
		return false
	}
	p.inFlight++
	return true
}

func (p *pace) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight--
	select {
	case p.freed <- struct{}{}:
	default:
	}
}

// strained notes that a request begun at start was slow, or was turned away.
func (p *pace) strained(start time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if start.After(p.cutAt) {
		p.window, p.prompt, p.cutAt = max(1, p.window/2), 0, time.Now()
	}
}

// answered notes a write that succeeded in good time.
func (p *pace) answered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prompt++
	if p.prompt >= p.window {
		p.window, p.prompt = min(p.most, p.window+1), 0
	}
}
