package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// BenchmarkScanCommand times the whole of "keyturn scan" beside the whole of an
// etcdctl that only fetches the same values, in turns. Each etcd is given a copy
// of what one API server has stored. The figures are medians, and the CPU time
// includes etcd's.
func BenchmarkScanCommand(b *testing.B) {
	path := testenv.WriteFile(b, "config.yaml", scanConfig(b, config.AESCBC).Bytes())
	api := testenv.StartAPIServer(b, testenv.APIServerOptions{EncryptionConfig: path})
	createSecrets(b, api, 20_000, 1<<10)
	api.Stop()
	stored := putsOf(b, api.Etcd, "/registry/")
	api.Etcd.Stop()
	onEachEtcd(b, func(b *testing.B, store *testenv.Etcd) {
		putAll(b, store, stored)
		server := store.Members[0].Process.Pid()
		measure := func(program string, args ...string) (took, cpu time.Duration) {
			cmd := exec.CommandContext(b.Context(), program, args...)
			began, before := time.Now(), cpuTime(b, server)
			fx.Must(b, cmd.Run())
			return time.Since(began), cpuTime(b, server) - before + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		}
		const samples = 21
		var ours, oursCPU, theirs, theirsCPU [samples]time.Duration
		for i := range samples {
			ours[i], oursCPU[i] = measure(testenv.Keyturn(b), "scan", "--config", path, store.Flags()[0])
			theirs[i], theirsCPU[i] = measure(testenv.Tool(b, "etcdctl"), "get", "--prefix", "/registry/", "-w", "protobuf", "--endpoints", store.Endpoints[0])
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(percentileMillis(ours[:], 50), "scan-ms")
		b.ReportMetric(percentileMillis(theirs[:], 50), "etcdctl-ms")
		b.ReportMetric(percentileMillis(ours[:], 50)/percentileMillis(theirs[:], 50), "x-etcdctl")
		b.ReportMetric(percentileMillis(oursCPU[:], 50)/percentileMillis(theirsCPU[:], 50), "x-etcdctl-cpu")
	})
}

func onEachEtcd(b *testing.B, benchmark func(*testing.B, *testenv.Etcd)) {
	b.Run("etcd-3.4", func(b *testing.B) { benchmark(b, testenv.StartEtcd(b, testenv.EtcdOptions{Version: "3.4"})) })
	b.Run("etcd-3.7", func(b *testing.B) { benchmark(b, testenv.StartEtcd(b, testenv.EtcdOptions{})) })
}

// BenchmarkScanMillion times "keyturn scan" on 100,000 Secrets, in namespaces of
// 1,000, and again once the same etcd has grown to ten times that.
func BenchmarkScanMillion(b *testing.B) {
	const perNamespace = 1000
	path := testenv.WriteFile(b, "config.yaml", scanConfig(b, config.AESCBC).Bytes())
	store := testenv.StartEtcd(b, testenv.EtcdOptions{Quota: 8 << 30})
	loaded := 0
	measure := func(count int) (millis float64, peak int64) {
		for ; loaded < count; loaded += perNamespace {
			store.LoadSecrets(testenv.Secrets{EncryptionConfig: path, Namespace: fmt.Sprint("team-", loaded), Count: perNamespace, Size: 1 << 10})
		}
		var took [3]time.Duration
		for i := range took {
			began := time.Now()
			peak = max(peak, scanCommand(b, store, path, count))
			took[i] = time.Since(began)
		}
		return percentileMillis(took[:], 50), peak
	}
	tenth, tenthPeak := measure(100_000)
	whole, wholePeak := measure(1_000_000)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(tenth, "tenth-ms")
	b.ReportMetric(whole, "scan-ms")
	b.ReportMetric(whole/tenth, "x-tenth")
	b.ReportMetric(mebibytes(tenthPeak), "tenth-peak-MiB")
	b.ReportMetric(mebibytes(wholePeak), "peak-MiB")
}

// BenchmarkScanBesideCRDs measures etcd's CPU time to find 10 Secrets beside 600
// custom resources of 100 objects each, and for one keys-only read of everything.
func BenchmarkScanBesideCRDs(b *testing.B) { onEachEtcd(b, benchmarkScanBesideCRDs) }

func benchmarkScanBesideCRDs(b *testing.B, store *testenv.Etcd) {
	store.LoadSecrets(testenv.Secrets{Count: 10})
	value := `{"kind": "Thing", "spec": "` + strings.Repeat("x", 500) + `"}`
	for crd := range 600 {
		puts := make([]clientv3.Op, 100)
		for i := range puts {
			puts[i] = clientv3.OpPut(fmt.Sprintf("/registry/group%d.example/things%d/default/thing-%d", crd/10, crd, i), value)
		}
		putAll(b, store, puts)
	}
	src, server := scan.Etcd(store.Dial()), store.Members[0].Process.Pid()
	const rounds = 10
	var ours, baseline time.Duration
	for range rounds {
		start := cpuTime(b, server)
		result, err := scan.Run(b.Context(), src, scan.Options{Depth: scan.Prefixes, Resources: func(name string) bool { return name == "secrets" }})
		requireScanned(b, result, err, 10)
		middle := cpuTime(b, server)
		_, err = store.Client.Get(b.Context(), "/registry/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
		fx.Must(b, err)
		ours, baseline = ours+middle-start, baseline+cpuTime(b, server)-middle
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()*1000/rounds, "etcd-cpu-ms")
	b.ReportMetric(float64(ours)/float64(baseline), "x-keys-only")
}
