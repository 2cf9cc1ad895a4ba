package reloader_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

const (
	patience = time.Minute
	// quiet is how long a test listens for something that must not happen.
	quiet = 400 * time.Millisecond
)

// harness is a running Reloader with what it has reported and logged.
type harness struct {
	*reloader.Reloader
	t        testing.TB
	path     string
	registry *prometheus.Registry
	stop     func()

	mu      sync.Mutex
	results []reloader.Result
	log     bytes.Buffer
}

// start runs a Reloader on content, or on no file if that is empty. Unless
// cfg says otherwise there is no resync, so only events can cause a pass.
func start(t testing.TB, cfg reloader.Config, content string) *harness {
	t.Helper()
	h := &harness{t: t, path: cmp.Or(cfg.Path, filepath.Join(t.TempDir(), "config.yaml")), registry: prometheus.NewPedanticRegistry()}
	if content != "" {
		h.put(content)
	}
	cfg.Path, cfg.Registerer, cfg.ResyncInterval = h.path, h.registry, cmp.Or(cfg.ResyncInterval, time.Hour)
	onPass := cfg.OnPass
	cfg.OnPass = func(result reloader.Result) {
		if onPass != nil {
			onPass(result)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.results = append(h.results, result)
	}
	var err error
	h.Reloader, err = reloader.New(cfg)
	fx.Must(t, err)

	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(h)))))
	done := make(chan error)
	go func() { done <- h.Run(ctx) }()
	h.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	t.Cleanup(h.stop)
	return h
}

func (h *harness) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.Write(line)
}

func (h *harness) logged() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.String()
}

func (h *harness) passes() []reloader.Result {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.results)
}

// put replaces the source by a rename.
func (h *harness) put(content string) {
	h.t.Helper()
	write(h.t, h.path+".new", content)
	fx.Must(h.t, os.Rename(h.path+".new", h.path))
}

func (h *harness) await(what string, holds func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			log := h.logged()
			h.t.Fatalf("gave up waiting for %s; health %+v; the log ends:\n%s", what, h.Health(), log[max(0, len(log)-2000):])
		}
	}
}

func (h *harness) isLive(content string) bool {
	current := h.Current()
	return current != nil && current.Hash() == hash(content)
}

func (h *harness) awaitLive(content string) {
	h.t.Helper()
	h.await("the config to go live", func() bool { return h.isLive(content) })
}

// awaitPass returns the result of the first pass over this content.
func (h *harness) awaitPass(content string) (result reloader.Result) {
	h.t.Helper()
	h.await("a pass", func() bool {
		return slices.ContainsFunc(h.passes(), func(r reloader.Result) bool {
			result = r
			return r.SourceHash == hash(content) && (r.SourceHash != "" || r.Err != nil)
		})
	})
	return result
}

func (h *harness) awaitPasses(n int) {
	h.t.Helper()
	h.await(fmt.Sprint(n, " passes"), func() bool { return len(h.passes()) >= n })
}

// reload asks for a pass, and waits until one has ended.
func (h *harness) reload() {
	h.t.Helper()
	n := len(h.passes())
	h.Reload()
	h.awaitPasses(n + 1)
}

// metric returns a series' value, or a histogram's count, or -1 if it is absent.
func (h *harness) metric(name string, labels ...string) float64 {
	h.t.Helper()
	families, err := h.registry.Gather()
	fx.Must(h.t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (len(labels) == 0 || m.GetLabel()[0].GetValue() == labels[0]) {
				return m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return -1
}

func (h *harness) expectReloads(successes, failures float64) {
	h.t.Helper()
	if s, f := h.metric("keyturn_reloads_total", "success"), h.metric("keyturn_reloads_total", "failure"); s != successes || f != failures {
		h.t.Errorf("counted %v successes and %v failures, want %v and %v", s, f, successes, failures)
	}
}

func (h *harness) expectLogged(text string, times int) {
	h.t.Helper()
	if log := h.logged(); strings.Count(log, text) != times {
		h.t.Errorf("want %q %d times in the log:\n%s", text, times, log)
	}
}

// version returns the nth of a series of configs that differ in their write key.
// Each reads what the first ten write, so any may follow one of those.
func version(n int) string {
	names := []string{fmt.Sprint("key", n)}
	for other := range 10 {
		if other != n {
			names = append(names, fmt.Sprint("key", other))
		}
	}
	return fx.File(fx.Static("aesgcm", names...), fx.Identity)
}

// anyChange lets a test go between configs that have no key in common.
func anyChange(cfg reloader.Config) reloader.Config {
	cfg.GateKnowsWhatIsStored = true
	cfg.Gate = gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
		return reloader.Step{Config: pass.Source}, nil
	})
	return cfg
}

// hash returns the SourceHash of content, where "" stands for no file.
func hash(content string) string {
	if content == "" {
		return ""
	}
	return config.Hash([]byte(content))
}

func parse(t testing.TB, content string) *kms.Config {
	t.Helper()
	cfg, err := kms.Parse([]byte(content))
	fx.Must(t, err)
	return cfg
}

func write(t testing.TB, path, content string) {
	t.Helper()
	fx.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	fx.Must(t, os.WriteFile(path, []byte(content), 0o600))
}

type gateFunc func(context.Context, reloader.Pass) (reloader.Step, error)

func (f gateFunc) Next(ctx context.Context, pass reloader.Pass) (reloader.Step, error) {
	return f(ctx, pass)
}
