package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// lineCounter counts what a command prints, and keeps none of it.
type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte("\n")))
	return len(p), nil
}

// extractAll returns how long all Secrets take, and the largest heap that the garbage collector saw.
func extractAll(b *testing.B, count int, args ...string) (took time.Duration, heapMiB float64) {
	var lines lineCounter
	var stderr bytes.Buffer
	cmd := exec.CommandContext(b.Context(), testenv.Keyturn(b), append([]string{"extract", "secrets"}, args...)...)
	cmd.Stdout, cmd.Stderr = &lines, &stderr
	cmd.Env = append(os.Environ(), "GODEBUG=gctrace=1")
	began := time.Now()
	fx.Must(b, cmd.Run())
	took = time.Since(began)
	fx.Equal(b, "every Secret was printed", int(lines) > 7*count, true)
	for _, sizes := range regexp.MustCompile(`\d+->(\d+)->\d+ MB`).FindAllSubmatch(stderr.Bytes(), -1) {
		size, err := strconv.ParseFloat(string(sizes[1]), 64)
		fx.Must(b, err)
		heapMiB = max(heapMiB, size)
	}
	return took, heapMiB
}

// BenchmarkExtract prints 20,000 Secrets of 1 KiB, and then 200,000. It takes one out
// of the larger snapshot, beside restoring that and asking a new API server.
func BenchmarkExtract(b *testing.B) {
	const count = 200_000
	keys := testenv.WriteFile(b, "config.yaml", scanConfig(b, config.AESCBC).Bytes())
	// The restored etcd syncs and elects as a real one does.
	store := testenv.StartEtcd(b, testenv.EtcdOptions{Quota: 8 << 30, Fsync: true, Flags: []string{"--heartbeat-interval=100", "--election-timeout=1000"}})
	small, large := filepath.Join(b.TempDir(), "small.db"), filepath.Join(b.TempDir(), "large.db")
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: keys, Count: count / 10, Size: 1 << 10})
	store.Snapshot(small)
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: keys, First: count / 10, Count: count - count/10, Size: 1 << 10})
	store.Snapshot(large)
	store.Kill()

	b.ReportMetric(0, "ns/op")
	for _, format := range []string{"yaml", "json"} {
		tenth, _ := extractAll(b, count/10, "--config", keys, "--snapshot", small, "-o", format)
		whole, heap := extractAll(b, count, "--config", keys, "--snapshot", large, "-o", format)
		b.ReportMetric(whole.Seconds(), format+"-s")
		b.ReportMetric(float64(whole)/float64(tenth), format+"-x-tenth")
		b.ReportMetric(heap, format+"-heap-MiB")
	}

	name := testenv.SecretName(count / 2)
	var ours [5]time.Duration
	for i := range ours {
		began := time.Now()
		stdout, stderr, _ := testenv.Run(b, "extract", "secrets/default/"+name, "--config", keys, "--snapshot", large)
		ours[i] = time.Since(began)
		fx.Contains(b, stdout+stderr, "name: "+name)
	}
	api := testenv.StartAPIServer(b, testenv.APIServerOptions{Etcd: store, EncryptionConfig: keys, NotStarted: true})
	kubectl := []string{"get", "secret", name, "-o", "yaml", "--kubeconfig", api.Kubeconfig, "--cache-dir", b.TempDir()}
	began := time.Now()
	store.Restore(large)
	api.Launch()
	// It is asked as soon as it listens, which can be before it is ready.
	testenv.Eventually(b, func() error {
		if _, err := api.Do("GET", "/version", ""); err != nil {
			return err
		}
		if out, err := exec.CommandContext(b.Context(), testenv.Tool(b, "kubectl"), kubectl...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	restore := time.Since(began)
	fx.Must(b, api.WaitReady())
	ready := time.Since(began)
	b.ReportMetric(percentileMillis(ours[:], 50), "one-ms")
	for until, took := range map[string]time.Duration{"first-answer": restore, "ready": ready} {
		b.ReportMetric(took.Seconds(), until+"-s")
		b.ReportMetric(took.Seconds()*1000/percentileMillis(ours[:], 50), "x-as-fast-as-"+until)
	}
}
