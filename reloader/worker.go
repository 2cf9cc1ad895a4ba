package reloader

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/kms"
)

// worker runs the passes, one at a time.
type worker struct {
	*Reloader
	queue  queue
	source source

	// awaitingKMS is set from the start of a load until the retry that follows
	// its failure. It keeps resync from undoing the back-off.
	awaitingKMS atomic.Bool
	// unloadable is the last config that can never load, and why.
	unloadable struct {
		hash string
		err  error
	}
	// The errors logged last: a fault that lasts is logged once.
	loggedSource, loggedStep string
}

func (w *worker) run(ctx context.Context) {
	for {
		key, shutdown := w.queue.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		w.pass(ctx)
		w.queue.Done(key)
	}
}

// resync covers for changes that send no event, as on a network file system.
func (w *worker) resync(ctx context.Context) {
	for sleep(ctx, w.config.ResyncInterval) {
		w.file.Poke()
		if !w.awaitingKMS.Load() {
			w.queue.Add(queueKey)
		}
	}
}

func (w *worker) pass(runCtx context.Context) {
	w.awaitingKMS.Store(false)
	changed, settled := w.source.update(runCtx, w.file)
	if runCtx.Err() != nil {
		return
	}
	if changed {
		w.queue.Forget(queueKey)
		w.loggedSource, w.loggedStep = "", ""
	}
	if !settled {
		klog.FromContext(runCtx).V(1).Info("Waiting for a write to the source to end", "path", w.file.Path())
		w.queue.Add(queueKey)
	}
	pass := w.source.pass(w.file.Path(), w.Current(), w.config)
	if isNew(&w.loggedSource, pass.SourceErr) && !errors.Is(pass.SourceErr, errBeingWritten) {
		w.metrics.failures.Inc()
		klog.FromContext(runCtx).Error(pass.SourceErr, "Cannot use the source; nothing was changed", "path", w.file.Path(), "hash", pass.SourceHash)
	}

	ctx, end := w.untilSourceChanges(runCtx)
	step, err := Step{Config: pass.Source}, error(nil)
	if w.config.Gate != nil {
		step, err = w.config.Gate.Next(ctx, pass)
	}
	swapped := false
	if err == nil {
		swapped, err = w.take(runCtx, ctx, step)
	}
	cancelled := ctx.Err() != nil
	end()
	if cancelled && !swapped {
		return
	}

	if isNew(&w.loggedStep, err) {
		klog.FromContext(runCtx).Error(err, "Reload failed; the live config stays", "path", w.file.Path())
	}
	w.requeue(step, swapped, err)
	if w.config.OnPass != nil {
		w.config.OnPass(Result{SourceHash: pass.SourceHash, Swapped: swapped, Err: cmp.Or(err, pass.SourceErr)})
	}
}

// untilSourceChanges returns the context of a pass. Without it, a hung KMS
// would keep the very edit that fixes it waiting.
func (w *worker) untilSourceChanges(ctx context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		if w.file.AwaitChange(ctx, w.source.snapshot) {
			cancel()
			w.queue.Add(queueKey)
		}
	})
	return ctx, func() {
		cancel()
		wg.Wait()
	}
}

// take carries out a step. ctx bounds the work, and runCtx the life of a set
// that goes live.
func (w *worker) take(runCtx, ctx context.Context, step Step) (swapped bool, err error) {
	if current := w.Current(); step.Config == nil || (current != nil && current.Hash() == step.Config.Hash()) {
		return false, commit(ctx, step)
	}
	if err := w.config.checkLosses(w.Current(), step.Config); err != nil { // a Gate may name a config of its own
		return false, err
	}
	if w.unloadable.err != nil && w.unloadable.hash == step.Config.Hash() {
		return false, w.unloadable.err
	}

	w.awaitingKMS.Store(true)
	set, health, err := w.load(ctx, step)
	_, unhealthy := errors.AsType[*UnhealthyError](err)
	w.awaitingKMS.Store(unhealthy)
	if isPermanent(err) {
		w.unloadable.hash, w.unloadable.err = step.Config.Hash(), err
	}
	if err == nil {
		if err = commit(ctx, step); err != nil {
			set.Close()
		}
	}
	if err != nil {
		if ctx.Err() == nil {
			w.metrics.failures.Inc()
		}
		return false, err
	}

	w.swap(runCtx, nil, set, health)
	w.metrics.successes.Inc()
	w.metrics.lastSuccess.SetToCurrentTime()
	klog.FromContext(ctx).Info("Loaded encryption config", "path", w.file.Path(), "hash", step.Config.Hash())
	return true, nil
}

func commit(ctx context.Context, step Step) error {
	if err := ctx.Err(); err != nil || step.Commit == nil {
		return err
	}
	return step.Commit(ctx)
}

func (w *worker) requeue(step Step, swapped bool, err error) {
	switch {
	case err == nil || isPermanent(err):
		w.queue.Forget(queueKey)
	case kmsclient.IsFragile(err):
		w.queue.AddAfter(queueKey, kmsclient.Backoff().Duration)
	default:
		w.queue.AddRateLimited(queueKey)
	}
	if step.RequeueAfter > 0 {
		w.queue.AddAfter(queueKey, step.RequeueAfter)
	}
	if swapped && w.config.Gate != nil {
		w.queue.Add(queueKey)
	}
}

func isPermanent(err error) bool {
	_, ok := errors.AsType[*kms.ConfigError](err)
	return ok
}

// isNew reports whether err is an error other than the last, which it updates.
func isNew(last *string, err error) bool {
	previous := *last
	*last = ""
	if err != nil {
		*last = err.Error()
	}
	return err != nil && *last != previous
}
