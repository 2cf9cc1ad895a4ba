package reloader

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/kms"
)

var errUnchecked = errors.New("not checked yet")

var _ healthz.HealthChecker = (*Reloader)(nil)

// Health returns the latest check of each KMS provider of the live config, in
// the file's order. The checks run in the background, so it answers at once.
func (r *Reloader) Health() []kms.Health {
	if g := r.live.Load(); g != nil {
		return r.healthOf(g)
	}
	return nil
}

// Name returns "kms-providers", as kube-apiserver calls this check.
func (r *Reloader) Name() string { return "kms-providers" }

// Check fails unless a config is live and all its KMS providers are healthy.
// Like Health, it calls no KMS.
func (r *Reloader) Check(*http.Request) error {
	switch {
	case r.stopped.Load():
		return errStopped
	case r.live.Load() == nil:
		return errNotLoaded
	}
	if failed := failures(r.Health()); len(failed) > 0 {
		return &UnhealthyError{Providers: failed}
	}
	return nil
}

func (r *Reloader) healthOf(g *generation) []kms.Health {
	g.mu.Lock()
	health := slices.Clone(g.health)
	g.mu.Unlock()
	if r.config.ProviderErr != nil {
		for i, h := range health {
			health[i].Err = cmp.Or(r.config.ProviderErr(h.Provider), h.Err)
		}
	}
	return health
}

// probe keeps g.health[i] fresh until ctx ends. Each provider has its own
// loop, so one that hangs delays no other and one that is away hurries none.
func (r *Reloader) probe(runCtx, ctx context.Context, g *generation, i int, last kms.Health) {
	provider := last.Provider
	logger := klog.FromContext(ctx).WithValues("provider", provider)
	defer func() {
		if !slices.ContainsFunc(r.Health(), func(h kms.Health) bool { return h.Provider == provider }) {
			r.metrics.probeDuration.DeleteLabelValues(provider)
		}
	}()
	if last.Err == nil {
		r.metrics.probeDuration.WithLabelValues(provider).Observe(last.Latency.Seconds())
	}

	changed := make(chan struct{}, 1)
	r.background.Go(func() { kmsclient.Watch(ctx, (*config.File)(g.set.Config()).KMSEntries()[i], changed) })
	pace := pacer{interval: r.config.ProbeInterval, denied: kmsclient.Backoff()}
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(pace.after(last.Err)):
		}
		health := g.set.Check(ctx, provider)[0]
		if ctx.Err() != nil {
			return
		}
		g.mu.Lock()
		g.health[i] = health
		g.mu.Unlock()
		r.metrics.probeDuration.WithLabelValues(provider).Observe(health.Latency.Seconds())

		wasFailing := last.Err != nil && !errors.Is(last.Err, errUnchecked)
		switch {
		case health.Err != nil && !wasFailing:
			logger.Error(health.Err, "KMS provider is not healthy")
		case health.Err == nil && wasFailing:
			logger.Info("KMS provider is healthy again")
		case health.Err == nil && last.Err == nil && health.KeyID != last.KeyID:
			logger.Info("KMS provider has a new key ID", "keyID", health.KeyID)
		}
		last = health
		if errors.Is(health.Err, kms.ErrStale) {
			r.refresh(runCtx, ctx, g)
		}
	}
}

// refresh replaces a set that is slow to recover from an outage by a new load
// of the same config. It holds off while any plugin is still out, because the
// old set can read that plugin's data from its cache and a new one could not.
func (r *Reloader) refresh(runCtx, ctx context.Context, g *generation) {
	if !pluginsWork(r.healthOf(g)) || !g.refreshing.TryLock() {
		return
	}
	defer g.refreshing.Unlock()
	set, err := kms.Load(ctx, g.set.Config())
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot load the live config again", "err", err)
		return
	}
	health := set.Check(ctx)
	if len(failures(health)) > 0 {
		set.Close()
		return
	}
	r.swap(runCtx, g, set, health)
	klog.FromContext(ctx).Info("Reconnected to the KMS providers, which are all healthy again")
}
