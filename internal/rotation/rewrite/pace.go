package rewrite

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// slowWrite is Kubernetes' own objective for 99 of 100 writes.
	slowWrite = time.Second
	// An adaptive pace lets a write take this many times as long as it does alone.
	// Other clients wait in the same queues, and so are slowed by about as much.
	tolerance = 1.5
	// mostAdaptive leaves most of an API server's 200 places for writes to others.
	mostAdaptive = 64
	// leastSample is how many writes it takes to judge a window.
	leastSample = 16
)

// pace says how many objects may be in flight. As with TCP's window, a sign of
// strain halves it, and each windowful of prompt answers adds one.
//
// An adaptive pace does not wait for strain. It starts from one, and widens only
// while that leaves the writes nearly as quick as they were alone.
type pace struct {
	most     int
	adaptive bool

	mu               sync.Mutex
	window, inFlight int
	// prompt has the times of the writes since the window last changed.
	prompt []time.Duration
	// alone is what a write takes with no queue: the least median since the window was one.
	alone time.Duration
	// cutAt is when the window was last halved. The requests that were in flight
	// then all met the same trouble, and count once.
	cutAt time.Time
	// freed has a token whenever there may be a place.
	freed chan struct{}
}

// newPace returns an adaptive pace if most is zero.
func newPace(most int) *pace {
	return &pace{most: cmp.Or(most, mostAdaptive), adaptive: most == 0, window: max(most, 1), freed: make(chan struct{}, 1)}
}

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
		p.window = max(1, p.window/2)
		p.prompt = nil
		p.cutAt = time.Now()
	}
}

// answered notes a write that succeeded in good time.
func (p *pace) answered(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prompt = append(p.prompt, took)
	switch {
	case !p.adaptive && len(p.prompt) >= p.window:
		p.window, p.prompt = min(p.most, p.window+1), nil
	case p.adaptive && len(p.prompt) >= max(2*p.window, leastSample):
		p.window, p.prompt = p.adapt(), nil
	}
}

// adapt returns the next window. Writes that have become slower for good, as with
// larger objects, narrow it to one, where they are measured afresh.
func (p *pace) adapt() int {
	slices.Sort(p.prompt)
	median := p.prompt[len(p.prompt)/2]
	if p.window == 1 || median < p.alone {
		p.alone = median
	}
	step := max(1, p.window/4)
	if float64(median) > tolerance*float64(p.alone) {
		return p.window - step
	}
	return min(p.most, p.window+step)
}
