package reloader_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/klog/v2"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

// BenchmarkKMSOutage polls the reloader's and upstream's health checkers while
// the plugin that both use dies and comes back. The short outage ends once both
// have noticed it. How soon a checker notices depends on where in its cycle the
// event falls, so each figure is the mean of trials spread over that cycle.
func BenchmarkKMSOutage(b *testing.B) {
	defer klog.CaptureState().Restore()
	klog.SetLogger(klog.Logger{}) // upstream logs every failed connection
	b.Run("short", func(b *testing.B) { benchmarkOutage(b, 0) })
	b.Run("90s", func(b *testing.B) { benchmarkOutage(b, 90*time.Second) })
}

// lag is how long each checker took to report a change.
type lag struct{ ours, upstream time.Duration }

func benchmarkOutage(b *testing.B, outage time.Duration) {
	const (
		trials = 8
		// Upstream caches a good result for 20 s. A bad one takes a timeout to
		// get, and is cached for 3 s.
		goodCycle, badCycle = 20 * time.Second, 6 * time.Second
		defaultTimeout      = 3 * time.Second
	)
	var deaths, recoveries [trials]lag
	var group errgroup.Group
	for i := range trials {
		p := fx.Plugin(b)
		content := fx.File(fx.KMS("v2", "p", p, defaultTimeout))
		other, err := kms.Load(b.Context(), parse(b, content))
		fx.Must(b, err)
		cold := fx.Write(b, other)
		other.Close()
		h := start(b, reloader.Config{}, content)
		h.awaitLive(content)
		ours, upstream := pollChecker(b, h), pollChecker(b, loadUpstream(b, h.path).HealthChecks[0])
		phase := func(cycle time.Duration) time.Duration { return cycle * time.Duration(2*i+1) / (2 * trials) }

		group.Go(func() error {
			time.Sleep(phase(goodCycle))
			p.Stop()
			died := time.Now()
			// A busy server would try its connection now, and start its back-off.
			ctx, cancel := context.WithTimeout(b.Context(), time.Millisecond)
			_, _, err := h.TransformerForResource(fx.Secrets).TransformFromStorage(ctx, cold, fx.Path)
			cancel()
			if err == nil {
				return errors.New("read a value without its plugin")
			}
			deaths[i] = lag{ours.await(false, died), upstream.await(false, died)}

			if outage == 0 {
				time.Sleep(phase(badCycle))
			}
			time.Sleep(time.Until(died.Add(outage)))
			back := time.Now()
			if err := p.Restart(); err != nil {
				return err
			}
			recoveries[i].ours = ours.await(true, back)
			// Healthy has to mean that the reloader serves.
			if _, _, err := h.TransformerForResource(fx.Secrets).TransformFromStorage(b.Context(), cold, fx.Path); err != nil {
				return err
			}
			recoveries[i].upstream = upstream.await(true, back)
			return nil
		})
	}
	fx.Must(b, group.Wait())

	b.ReportMetric(0, "ns/op")
	for event, lags := range map[string][trials]lag{"death": deaths, "recovery": recoveries} {
		var ours, upstream float64
		for _, l := range lags {
			ours, upstream = ours+l.ours.Seconds()/trials, upstream+l.upstream.Seconds()/trials
		}
		b.ReportMetric(ours, event+"-s")
		b.ReportMetric(upstream, event+"-upstream-s")
		b.ReportMetric(upstream/ours, event+"-times-sooner")
	}
}

// polled is a health checker's verdict, and since when it has given it.
type polled struct {
	mu      sync.Mutex
	healthy bool
	since   time.Time
}

const checkerPollInterval = 20 * time.Millisecond

func pollChecker(b *testing.B, checker healthz.HealthChecker) *polled {
	p := &polled{healthy: true}
	req := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/healthz", nil)
	go func() {
		for ; req.Context().Err() == nil; time.Sleep(checkerPollInterval) {
			healthy := checker.Check(req) == nil
			p.mu.Lock()
			if healthy != p.healthy {
				p.healthy, p.since = healthy, time.Now()
			}
			p.mu.Unlock()
		}
	}()
	return p
}

// await returns how long after an event the checker came to this verdict.
func (p *polled) await(healthy bool, event time.Time) time.Duration {
	for ; ; time.Sleep(checkerPollInterval) {
		p.mu.Lock()
		now, since := p.healthy, p.since
		p.mu.Unlock()
		if now == healthy {
			return since.Sub(event)
		}
	}
}
