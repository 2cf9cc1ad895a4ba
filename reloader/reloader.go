// Package reloader keeps the transformers of a server built on k8s.io/apiserver
// in step with an EncryptionConfiguration file.
//
// Each pass reads the file, asks the Gate what may go live, loads that, waits
// for its KMS providers to prove that they work, and swaps it in. A pass that
// fails leaves the live config as it was.
package reloader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/keyturn-project/keyturn/internal/config/watch"
	"github.com/keyturn-project/keyturn/kms"
)

const (
	// queueKey is the queue's name and only item, so triggers merge into one pass.
	queueKey = "keyturn"

	minBackoff = 100 * time.Millisecond
	maxBackoff = 30 * time.Second
)

type queue = workqueue.TypedRateLimitingInterface[string]

// Reloader follows one file. It is a value.ResourceTransformers and a
// healthz.HealthChecker, and is safe for concurrent use.
type Reloader struct {
	config  Config
	file    *watch.File
	metrics *metrics

	started atomic.Bool
	queue   atomic.Pointer[queue] // nil unless running
	// background holds every goroutine that Run has to wait for.
	background sync.WaitGroup

	swapping sync.Mutex
	live     atomic.Pointer[generation]
	// decided is closed by the first swap or the end of Run.
	decided chan struct{}
	stopped atomic.Bool
}

// New checks config and returns a Reloader that does nothing until Run.
func New(config Config) (*Reloader, error) {
	if config.Path == "" {
		return nil, errors.New("reloader: Config.Path is empty")
	}
	if min(config.ResyncInterval, config.HealthTimeout, config.ProbeInterval, config.StartupHold) < 0 {
		return nil, errors.New("reloader: a duration in Config is negative")
	}
	if config.GateKnowsWhatIsStored && config.Gate == nil {
		return nil, errors.New("reloader: Config.GateKnowsWhatIsStored is set, and there is no Gate")
	}
	config.ResyncInterval = cmp.Or(config.ResyncInterval, defaultResyncInterval)
	config.ProbeInterval = cmp.Or(config.ProbeInterval, defaultProbeInterval)
	config.StartupHold = cmp.Or(config.StartupHold, defaultStartupHold)

	file, err := watch.New(config.Path)
	if err != nil {
		return nil, fmt.Errorf("reloader: resolving %q: %w", config.Path, err)
	}
	r := &Reloader{config: config, file: file, decided: make(chan struct{})}
	if r.metrics, err = newMetrics(config.Registerer, r.Health); err != nil {
		return nil, fmt.Errorf("reloader: registering metrics: %w", err)
	}
	return r, nil
}

// Run follows the file until ctx ends, then closes the live transformers and
// returns nil once its goroutines have ended. Transformer calls fail from then
// on, so let the server drain first. A bad or missing file does not end Run;
// its only error is to be called twice. It logs to the logger in ctx.
func (r *Reloader) Run(ctx context.Context) error {
	if r.started.Swap(true) {
		return errors.New("reloader: Run may be called only once")
	}
	q := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](minBackoff, maxBackoff),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: queueKey, MetricsProvider: r.metrics.queue},
	)
	r.queue.Store(&q)
	w := &worker{Reloader: r, queue: q}

	r.background.Go(func() { r.file.Watch(ctx, r.Reload) })
	r.background.Go(func() {
		defer q.ShutDown()
		w.resync(ctx)
	})
	w.run(ctx)

	r.queue.Store(nil)
	r.stop()
	r.background.Wait()
	return nil
}

// Reload asks for a pass now, whatever back-off is in force, and returns
// without waiting for it. A pass that is under way finishes first.
func (r *Reloader) Reload() {
	if q := r.queue.Load(); q != nil {
		(*q).Add(queueKey)
	}
}

// Running reports whether Run is following the file.
func (r *Reloader) Running() bool { return r.queue.Load() != nil }

// Current returns the config that went live last, or nil if none has.
func (r *Reloader) Current() *kms.Config {
	if g := r.live.Load(); g != nil {
		return g.set.Config()
	}
	return nil
}
