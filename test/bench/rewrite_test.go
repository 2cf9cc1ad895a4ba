package bench

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// rewriteBed is a cluster whose Secrets can be put back under the old key.
type rewriteBed struct {
	*testenv.APIServer
	b      *testing.B
	config string
	stale  []clientv3.Op
}

func (r *rewriteBed) must(err error) {
	r.b.Helper()
	if err != nil {
		r.b.Fatal(err)
	}
}

// newRewriteBed makes count Secrets, or $KEYTURN_BENCH_SECRETS if that is fewer.
// They go through the API, because managed fields are much of what an update costs.
func newRewriteBed(b *testing.B, count, size int) *rewriteBed {
	if n, err := strconv.Atoi(os.Getenv("KEYTURN_BENCH_SECRETS")); err == nil {
		count = min(count, n)
	}
	const (
		oldKey = "{name: old, secret: b2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2w=}"
		newKey = "{name: new, secret: bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmU=}"
		format = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n" +
			"resources: [{resources: [secrets], providers: [{aescbc: {keys: [%s, %s]}}]}]\n"
	)
	r := &rewriteBed{b: b, config: testenv.WriteFile(b, "config.yaml", fmt.Sprintf(format, oldKey, newKey))}
	r.APIServer = testenv.StartAPIServer(b, testenv.APIServerOptions{
		Etcd: testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}), EncryptionConfig: r.config, RBAC: true,
	})
	var group errgroup.Group
	group.SetLimit(32)
	for i := range count {
		group.Go(func() error { return r.PutSecret("default", testenv.SecretName(i), strings.Repeat("x", size)) })
	}
	r.must(group.Wait())
	stored, err := r.Etcd.Client.Get(b.Context(), "/registry/secrets/", clientv3.WithPrefix())
	r.must(err)
	for _, kv := range stored.Kvs {
		r.stale = append(r.stale, clientv3.OpPut(string(kv.Key), string(kv.Value)))
	}
	r.must(os.WriteFile(r.config, fmt.Appendf(nil, format, newKey, oldKey), 0o600))
	r.Restart()
	return r
}

func (r *rewriteBed) makeStale() {
	// etcd takes 128 operations and 1.5 MiB in one request.
	for ops := range slices.Chunk(r.stale, max(1, min(128, 1<<20/len(r.stale[0].ValueBytes())))) {
		_, err := r.Etcd.Client.Txn(r.b.Context()).Then(ops...).Commit()
		r.must(err)
	}
	// A consistent list returns once the server's cache has caught up.
	r.MustDo(http.MethodGet, "/api/v1/secrets?labelSelector=none", "")
}

func (r *rewriteBed) requireRewritten() {
	stored, err := r.Etcd.Client.Get(r.b.Context(), "/registry/secrets/", clientv3.WithPrefix())
	r.must(err)
	for _, kv := range stored.Kvs {
		if !bytes.HasPrefix(kv.Value, []byte("k8s:enc:aescbc:v1:new:")) {
			r.b.Fatalf("%s is still stale", kv.Key)
		}
	}
}

func (r *rewriteBed) keyturn(flags ...string) (took time.Duration, peakRSS int64) {
	binary := testenv.Keyturn(r.b)
	start := time.Now()
	p := testenv.Start(r.b, binary, slices.Concat([]string{"rewrite", "--config", r.config}, r.Flags(), flags)...)
	peakRSS = testenv.MaxRSS(p)
	if took = time.Since(start); p.Wait() != 0 {
		r.b.Fatal(p.Output())
	}
	return took, peakRSS
}

func (r *rewriteBed) kubectl() time.Duration {
	cmd := exec.Command("bash", "-o", "pipefail", "-c", `"$0" get secrets -A -o json | "$0" replace -f - >/dev/null`, testenv.Tool(r.b, "kubectl"))
	cmd.Env = append(os.Environ(), "KUBECONFIG="+r.Kubeconfig, "HOME="+r.b.TempDir())
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		r.b.Fatalf("kubectl: %v\n%s", err, out)
	}
	return time.Since(start)
}

// cpuCost is the CPU time of a client, and of the API server and etcd meanwhile.
type cpuCost struct{ client, servers time.Duration }

func (r *rewriteBed) charge(cost *cpuCost, runClient func()) {
	pids := []int{r.Process.Pid(), r.Etcd.Members[0].Process.Pid()}
	client, servers := endedCPUTime(r.b), cpuTime(r.b, pids...)
	runClient()
	cost.client += endedCPUTime(r.b) - client
	cost.servers += cpuTime(r.b, pids...) - servers
}

// secretWrites is the server's own count of requests to change a Secret.
func (r *rewriteBed) secretWrites() (total float64) {
	for line := range strings.Lines(string(r.MustDo(http.MethodGet, "/metrics", ""))) {
		if strings.HasPrefix(line, "apiserver_request_total{") && strings.Contains(line, `resource="secrets"`) &&
			!slices.ContainsFunc([]string{"GET", "LIST", "WATCH"}, func(verb string) bool { return strings.Contains(line, `verb="`+verb+`"`) }) {
			n, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			r.must(err)
			total += n
		}
	}
	return total
}

// BenchmarkRewrite compares a rewrite at full concurrency with the pipeline in
// Kubernetes' documentation.
func BenchmarkRewrite(b *testing.B) {
	r := newRewriteBed(b, 20_000, 1<<10)
	testenv.Keyturn(b) // so that its build is not charged to it
	var ours, theirs time.Duration
	var ourCPU, theirCPU cpuCost
	var peakRSS int64
	var idleWrites float64
	for b.Loop() {
		r.makeStale()
		r.charge(&theirCPU, func() { theirs += r.kubectl() })
		r.requireRewritten()

		r.makeStale()
		r.charge(&ourCPU, func() {
			took, rss := r.keyturn("--concurrency=32")
			ours, peakRSS = ours+took, max(peakRSS, rss)
		})
		r.requireRewritten()

		before := r.secretWrites()
		r.keyturn("--concurrency=32")
		if idleWrites += r.secretWrites() - before; before == 0 || idleWrites != 0 {
			b.Errorf("%v write requests with nothing stale, after %v with something", idleWrites, before)
		}
	}
	objects := float64(b.N * len(r.stale))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(objects/ours.Seconds(), "keyturn-objects/s")
	b.ReportMetric(objects/theirs.Seconds(), "kubectl-objects/s")
	b.ReportMetric(theirs.Seconds()/ours.Seconds(), "x-faster")
	for name, cost := range map[string]cpuCost{"keyturn": ourCPU, "kubectl": theirCPU} {
		b.ReportMetric(float64(cost.client.Microseconds())/objects, name+"-cpu-us/object")
		b.ReportMetric(float64(cost.servers.Microseconds())/objects, name+"-servers-cpu-us/object")
	}
	b.ReportMetric(float64(peakRSS)/(1<<20), "peak-MiB")
	b.ReportMetric(idleWrites, "writes-when-current")
}

// BenchmarkRewriteLarge shows that memory does not grow with the objects' size.
func BenchmarkRewriteLarge(b *testing.B) {
	r := newRewriteBed(b, 150, 1<<20)
	var peakRSS int64
	for b.Loop() {
		r.makeStale()
		_, rss := r.keyturn("--concurrency=32")
		peakRSS = max(peakRSS, rss)
		r.requireRewritten()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(peakRSS)/(1<<20), "peak-MiB")
}

// BenchmarkRewriteBystander shows what a rewrite costs another client, which
// updates and reads a ConfigMap in turn, with 10 ms between requests.
func BenchmarkRewriteBystander(b *testing.B) {
	r := newRewriteBed(b, 5_000, 1<<10)
	const configMaps = "/api/v1/namespaces/default/configmaps"
	r.MustDo(http.MethodPost, configMaps, "metadata: {name: bystander}")
	var serial int
	p99During := func(work func()) time.Duration {
		var latencies []time.Duration
		var client errgroup.Group
		done := make(chan struct{})
		client.Go(func() error {
			for {
				select {
				case <-done:
					return nil
				case <-time.After(10 * time.Millisecond):
				}
				method, body := http.MethodGet, ""
				if serial++; serial%2 == 0 {
					method, body = http.MethodPatch, fmt.Sprintf(`{"data": {"n": "%d"}}`, serial)
				}
				start := time.Now()
				if _, err := r.Do(method, configMaps+"/bystander", body); err != nil {
					return err
				}
				latencies = append(latencies, time.Since(start))
			}
		})
		work()
		close(done)
		if r.must(client.Wait()); len(latencies) == 0 {
			r.must(errors.New("the work was over before the first request"))
		}
		slices.Sort(latencies)
		return latencies[len(latencies)*99/100]
	}

	idle := p99During(func() { time.Sleep(5 * time.Second) })
	for _, concurrency := range []int{1, 2, 4, 8, 32} {
		b.Run(fmt.Sprint("concurrency=", concurrency), func(b *testing.B) {
			r.b = b
			var took, p99 time.Duration
			for b.Loop() {
				r.makeStale()
				p99 = p99During(func() { took, _ = r.keyturn(fmt.Sprint("--concurrency=", concurrency)) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(len(r.stale))/took.Seconds(), "objects/s")
			b.ReportMetric(idle.Seconds()*1000, "idle-p99-ms")
			b.ReportMetric(p99.Seconds()*1000, "p99-ms")
			b.ReportMetric(p99.Seconds()/idle.Seconds(), "x-idle-p99")
		})
	}
}
