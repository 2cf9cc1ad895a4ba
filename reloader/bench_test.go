package reloader_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/reloader"
)

// The benchmarks set their own sample sizes, so that each can alternate with
// its baseline and noise falls on both. Run them with -benchtime=1x.

func loadUpstream(b *testing.B, path string) *encryptionconfig.EncryptionConfiguration {
	b.Helper()
	loaded, err := encryptionconfig.LoadEncryptionConfig(b.Context(), path, true, "")
	fx.Must(b, err)
	return loaded
}

func percentile(samples []time.Duration, p int) float64 {
	slices.Sort(samples)
	return float64(samples[(len(samples)-1)*p/100])
}

// flush writes a file to disk, as a careful writer does before a rename. On
// ext4 the rename would otherwise do so, before anyone could see the file.
func flush(b *testing.B, path string) {
	b.Helper()
	file, err := os.Open(path)
	fx.Must(b, err)
	fx.Must(b, errors.Join(file.Sync(), file.Close()))
}

// BenchmarkSwap times from just before a rename to just after the swap. Its
// baseline is upstream's load of such a file, which has no rename to wait for
// and nobody to wake. To show what those cost, it also times the least that any
// reloader could do: call that load on an inotify event.
func BenchmarkSwap(b *testing.B) {
	const samples = 1500
	swapped := make(chan struct{}, 1)
	h := start(b, reloader.Config{OnPass: func(result reloader.Result) {
		if result.Swapped {
			swapped <- struct{}{}
		}
	}}, version(0))
	<-swapped
	plain, watched := filepath.Join(b.TempDir(), "config.yaml"), filepath.Join(b.TempDir(), "config.yaml")
	loaded := loadOnRename(b, watched)

	var ours, least, upstream []time.Duration
	for n := 1; n <= samples; n++ {
		// Each starts as it would in use: after a write, in an idle process.
		prepare := func(path string) time.Time {
			write(b, path, fx.File(fx.Static("aescbc", fmt.Sprint("key", n), "old"), fx.Identity))
			flush(b, path)
			time.Sleep(time.Millisecond)
			return time.Now()
		}
		begin := prepare(h.path + ".new")
		fx.Must(b, os.Rename(h.path+".new", h.path))
		<-swapped // comes only after the log line, whereas the gauge is set at once
		ours = append(ours, time.UnixMicro(int64(1e6*h.metric("keyturn_last_reload_success_timestamp_seconds"))).Sub(begin))

		begin = prepare(watched + ".new")
		fx.Must(b, os.Rename(watched+".new", watched))
		least = append(least, (<-loaded).Sub(begin))

		begin = prepare(plain)
		loadUpstream(b, plain)
		upstream = append(upstream, time.Since(begin))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentile(ours, 50)/1e6, "p50-ms")
	b.ReportMetric(percentile(ours, 99)/1e6, "p99-ms")
	b.ReportMetric(percentile(upstream, 50)/1e6, "upstream-p50-ms")
	b.ReportMetric(percentile(ours, 50)/percentile(upstream, 50), "p50/upstream")
	b.ReportMetric(percentile(least, 50)/percentile(upstream, 50), "least-p50/upstream")
	b.ReportMetric(percentile(least, 99)/1e6, "least-p99-ms")
}

// loadOnRename sends the time at which upstream has loaded each new file at path.
func loadOnRename(b *testing.B, path string) <-chan time.Time {
	watcher, err := fsnotify.NewWatcher()
	fx.Must(b, err)
	b.Cleanup(func() { _ = watcher.Close() })
	fx.Must(b, watcher.Add(filepath.Dir(path)))
	loaded := make(chan time.Time, 1)
	go func() {
		for event := range watcher.Events {
			if event.Name == path && event.Has(fsnotify.Create) {
				if _, err := encryptionconfig.LoadEncryptionConfig(b.Context(), path, true, ""); err != nil {
					b.Error(err)
				}
				loaded <- time.Now()
			}
		}
	}()
	return loaded
}

// BenchmarkTransform compares calls of 1 KiB with DynamicTransformers.
func BenchmarkTransform(b *testing.B) {
	for _, name := range []string{"aesgcm", "kms-v2"} {
		content := version(0)
		if name == "kms-v2" {
			content = fx.File(fx.KMS("v2", "p", fx.Plugin(b), patience))
		}
		h := start(b, reloader.Config{}, content)
		h.awaitLive(content)
		loaded := loadUpstream(b, h.path)
		dynamic := encryptionconfig.NewDynamicTransformers(loaded.Transformers, loaded.HealthChecks[0], func() {}, 0)

		for _, op := range []string{"encrypt", "decrypt"} {
			ours, upstream := transformCall(b, h, op), transformCall(b, dynamic, op)
			b.Run(name+"/"+op+"/serial", func(b *testing.B) { compareCalls(b, 1, ours, upstream) })
			b.Run(name+"/"+op+"/parallel", func(b *testing.B) { compareCalls(b, 8, ours, upstream) })
		}
		h.stop()
	}
}

func transformCall(b *testing.B, transformers value.ResourceTransformers, op string) func() {
	ctx, plain := context.Background(), make([]byte, 1024)
	transformer, path := transformers.TransformerForResource(fx.Secrets), value.Context(fx.Path)
	stored, err := transformer.TransformToStorage(ctx, plain, path)
	fx.Must(b, err)
	return func() {
		var err error
		if op == "encrypt" {
			_, err = transformer.TransformToStorage(ctx, plain, path)
		} else {
			_, _, err = transformer.TransformFromStorage(ctx, stored, path)
		}
		if err != nil {
			b.Error(err)
		}
	}
}

func compareCalls(b *testing.B, goroutines int, ours, upstream func()) {
	const rounds, calls = 101, 800
	timeRound := func(call func()) time.Duration {
		var wg sync.WaitGroup
		begin := time.Now()
		for range goroutines {
			wg.Go(func() {
				for range calls / goroutines {
					call()
				}
			})
		}
		wg.Wait()
		return time.Since(begin)
	}
	var ourRounds, upstreamRounds []time.Duration
	for range rounds {
		ourRounds, upstreamRounds = append(ourRounds, timeRound(ours)), append(upstreamRounds, timeRound(upstream))
	}
	b.ReportMetric(percentile(ourRounds, 50)/calls, "ns/op")
	b.ReportMetric(percentile(upstreamRounds, 50)/calls, "upstream-ns/op")
	b.ReportMetric(percentile(ourRounds, 50)/percentile(upstreamRounds, 50), "time/upstream")
	b.ReportMetric(testing.AllocsPerRun(calls, upstream)-testing.AllocsPerRun(calls, ours), "fewer-allocs/op")
}
