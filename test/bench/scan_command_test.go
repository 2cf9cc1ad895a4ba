package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// BenchmarkScanCommand times the whole of "keyturn scan" beside the whole of an
// etcdctl that only fetches the same values, in turns. The figures are medians,
// and the CPU time includes etcd's.
func BenchmarkScanCommand(b *testing.B) {
	path := testenv.WriteFile(b, "config.yaml", scanConfig(b, config.AESCBC).Bytes())
	api := testenv.StartAPIServer(b, testenv.APIServerOptions{EncryptionConfig: path})
	api.Stop() // it has made the objects that every cluster has
	store := api.Etcd
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: path, Count: 20_000, Size: 1 << 10})
	server := store.Members[0].Process.Pid()
	measure := func(program string, args ...string) (took, cpu time.Duration) {
		cmd := exec.CommandContext(b.Context(), program, args...)
		began, before := time.Now(), cpuTime(b, server)
		fx.Must(b, cmd.Run())
		return time.Since(began), cpuTime(b, server) - before + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	const samples = 15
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
}

// BenchmarkScanBesideCRDs measures etcd's CPU time to find 10 Secrets beside 600
// custom resources of 100 objects each, and for one keys-only read of everything.
func BenchmarkScanBesideCRDs(b *testing.B) {
	store := testenv.StartEtcd(b, testenv.EtcdOptions{})
	store.LoadSecrets(testenv.Secrets{Count: 10})
	value := `{"kind": "Thing", "spec": "` + strings.Repeat("x", 500) + `"}`
	for crd := range 600 {
		puts := make([]clientv3.Op, 100)
		for i := range puts {
			puts[i] = clientv3.OpPut(fmt.Sprintf("/registry/group%d.example/things%d/default/thing-%d", crd/10, crd, i), value)
		}
		_, err := store.Client.Txn(b.Context()).Then(puts...).Commit()
		fx.Must(b, err)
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
