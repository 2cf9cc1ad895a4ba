package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

// BenchmarkScan times a scan that decrypts beside a range read that only
// fetches the same values, both in this process and in turns. The figures are
// medians, and the CPU time includes etcd's. The memory is that of the keyturn
// binary doing the same scan.
func BenchmarkScan(b *testing.B) {
	for _, c := range []struct {
		provider    config.Provider
		count, size int
		kine        bool
	}{
		{config.AESCBC, 10_000, 1 << 10, false},
		{config.AESCBC, 100_000, 1 << 10, false},
		{config.AESGCM, 100_000, 1 << 10, false},
		{config.Secretbox, 100_000, 1 << 10, false},
		{config.KMSv2, 10_000, 1 << 10, false},
		{config.KMSv2, 100_000, 1 << 10, false},
		{config.AESCBC, 500, 1 << 20, false},
		{config.AESCBC, 100_000, 1 << 10, true},
	} {
		name := fmt.Sprintf("%s/%dx%dKiB", c.provider, c.count, c.size>>10)
		if c.kine {
			name = "kine/" + name
		}
		b.Run(name, func(b *testing.B) {
			file := scanConfig(b, c.provider)
			path := testenv.WriteFile(b, "config.yaml", file.Bytes())
			store := testenv.StartEtcd(b, testenv.EtcdOptions{Kine: c.kine})
			store.LoadSecrets(testenv.Secrets{EncryptionConfig: path, Count: c.count, Size: c.size})
			src := scan.Etcd(store.Dial())
			rawRangeRead(b, store, c.count, c.size) // warms the page cache for both

			server := store.Members[0].Process
			measure := func(read func()) (took, cpu time.Duration) {
				runtime.GC() // or each would pay for the other's garbage
				began, before := time.Now(), cpuTime(b, os.Getpid(), server.Pid())
				read()
				return time.Since(began), cpuTime(b, os.Getpid(), server.Pid()) - before
			}
			samples := min(max(3, 300<<20/(c.count*c.size)), 21)
			ours, oursCPU := make([]time.Duration, samples), make([]time.Duration, samples)
			raw, rawCPU := make([]time.Duration, samples), make([]time.Duration, samples)
			for i := range samples {
				ours[i], oursCPU[i] = measure(func() {
					result, err := scan.Run(b.Context(), src, scan.Options{Config: file})
					requireScanned(b, result, err, c.count)
				})
				raw[i], rawCPU[i] = measure(func() { rawRangeRead(b, store, c.count, c.size) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(ours, 50), "scan-ms")
			b.ReportMetric(percentileMillis(raw, 50), "raw-ms")
			b.ReportMetric(percentileMillis(ours, 50)/percentileMillis(raw, 50), "x-raw")
			b.ReportMetric(percentileMillis(oursCPU, 50)/percentileMillis(rawCPU, 50), "x-raw-cpu")
			b.ReportMetric(1000*float64(c.count)/percentileMillis(ours, 50), "objects/s")
			b.ReportMetric(mebibytes(scanCommand(b, store, path, c.count)), "peak-MiB")
		})
	}
}

// scanCommand runs a scan that has to read count Secrets, and returns its peak memory.
func scanCommand(b *testing.B, store *testenv.Etcd, configPath string, count int) (peak int64) {
	process := testenv.Start(b, testenv.Keyturn(b), append([]string{"scan", "--config", configPath, "-o", "json"}, store.Flags()...)...)
	peak = testenv.MaxRSS(process)
	var result scan.Result
	_, report, _ := strings.Cut(process.Output(), "{") // after any progress lines
	requireScanned(b, &result, json.Unmarshal([]byte("{"+report), &result), count)
	return peak
}

func scanConfig(b *testing.B, provider config.Provider) *config.File {
	file, err := config.Generate(provider, []string{"secrets"})
	if provider == config.KMSv2 {
		plugin, startErr := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(b), "kms")})
		if startErr != nil {
			b.Fatal(startErr)
		}
		b.Cleanup(plugin.Stop)
		file, err = config.Parse(fmt.Appendf(nil, `{"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1", "resources":
			[{"resources": ["secrets"], "providers": [{"kms": {"apiVersion": "v2", "name": "bench", "endpoint": %q}}]}]}`, plugin.Endpoint()))
	}
	if err != nil {
		b.Fatal(err)
	}
	return file
}

func requireScanned(b *testing.B, result *scan.Result, err error, count int) {
	b.Helper()
	if err != nil || len(result.Usage) != 1 || result.Usage[0].Objects != int64(count) || result.Usage[0].Unreadable != 0 {
		b.Fatalf("scan of %d Secrets: %+v, %v", count, result, err)
	}
}

// rawRangeRead knows the values' size, so it can take large pages from the
// start: 10,000 keys, kube-apiserver's own most, or 16 MiB.
func rawRangeRead(b *testing.B, store *testenv.Etcd, count, size int) {
	const prefix = "/registry/"
	seen := 0
	for from := prefix; ; {
		page, err := store.Client.Get(b.Context(), from,
			clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(int64(min(10_000, 16<<20/size))))
		if err != nil {
			b.Fatal(err)
		}
		if seen += len(page.Kvs); !page.More {
			break
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
	if store.IsKine() {
		seen-- // its own /registry/health
	}
	if seen != count {
		b.Fatalf("read %d of %d values", seen, count)
	}
}
