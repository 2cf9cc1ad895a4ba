package bench

import (
	"bytes"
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
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// rewriteBed is a cluster whose Secrets can be put back under the old key.
type rewriteBed struct {
	*testenv.APIServer
	b      *testing.B
	config string
	stale  []clientv3.Op
}

var (
	writesOld = fx.File(fx.Static("aescbc", "old", "new"))
	writesNew = fx.File(fx.Static("aescbc", "new", "old"))
)

// newRewriteBed makes count Secrets under the old key, and has the server write the new one.
func newRewriteBed(b *testing.B, count, size int) *rewriteBed {
	r := &rewriteBed{b: b, config: testenv.WriteFile(b, "config.yaml", writesOld)}
	r.APIServer = testenv.StartAPIServer(b, testenv.APIServerOptions{
		Etcd: testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}), EncryptionConfig: r.config, RBAC: true,
	})
	createSecrets(b, r.APIServer, count, size)
	r.stale = putsOf(b, r.Etcd, "/registry/secrets/")
	fx.Must(b, os.WriteFile(r.config, []byte(writesNew), 0o600))
	r.Restart()
	return r
}

// makeStale gives each Secret a revision of its own. A watch that resumes would miss the rest of a shared one.
func (r *rewriteBed) makeStale() {
	var group errgroup.Group
	group.SetLimit(32)
	for _, put := range r.stale {
		group.Go(func() error { _, err := r.Etcd.Client.Do(r.b.Context(), put); return err })
	}
	fx.Must(r.b, group.Wait())
	// A consistent list returns once the server's cache has caught up.
	r.MustDo(http.MethodGet, "/api/v1/secrets?labelSelector=none", "")
}

func (r *rewriteBed) requireRewritten() {
	stored, err := r.Etcd.Client.Get(r.b.Context(), "/registry/secrets/", clientv3.WithPrefix())
	fx.Must(r.b, err)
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
			fx.Must(r.b, err)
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
	b.ReportMetric(mebibytes(peakRSS), "peak-MiB")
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
	b.ReportMetric(mebibytes(peakRSS), "peak-MiB")
}

// BenchmarkRewriteMany shows how a rewrite's memory and time grow with the number
// of objects. These are loaded straight into etcd, after the API server has started:
// it takes minutes to list so many.
func BenchmarkRewriteMany(b *testing.B) {
	b.Setenv("GOMEMLIMIT", "off") // at the rig's limit, an API server with this many does little but collect garbage
	measure := func(count int) (time.Duration, int64) {
		store := testenv.StartEtcd(b, testenv.EtcdOptions{Quota: 8 << 30})
		defer store.Kill()
		r := &rewriteBed{b: b, config: testenv.WriteFile(b, "config.yaml", writesNew)}
		r.APIServer = testenv.StartAPIServer(b, testenv.APIServerOptions{Etcd: store, EncryptionConfig: r.config})
		defer r.Kill()
		store.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(b, "old.yaml", writesOld), Count: count, Size: 100})
		// A consistent list succeeds once the server's cache has caught up.
		testenv.Eventually(b, func() error { _, err := r.Do(http.MethodGet, "/api/v1/secrets?labelSelector=none", ""); return err })
		r.keyturn("--resource=configmaps") // waits for the new server to renew its Lease, which is not to be timed
		defer r.requireRewritten()
		return r.keyturn("--concurrency=32")
	}
	tenth, tenthPeak := measure(20_000)
	whole, wholePeak := measure(200_000)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(whole.Seconds(), "s")
	b.ReportMetric(whole.Seconds()/tenth.Seconds(), "x-tenth")
	b.ReportMetric(mebibytes(tenthPeak), "tenth-peak-MiB")
	b.ReportMetric(mebibytes(wholePeak), "peak-MiB")
}
