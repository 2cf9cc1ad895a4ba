package bench

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const configMaps = "/api/v1/namespaces/default/configmaps"

// migrationAPI is how one version of Kubernetes offers StorageVersionMigration.
type migrationAPI struct{ version, gates, secrets string }

var migrationAPIs = map[string]migrationAPI{
	"1.34": {"storagemigration.k8s.io/v1alpha1", "StorageVersionMigrator=true,InformerResourceVersion=true", "{version: v1, resource: secrets}"},
	"1.37": {"storagemigration.k8s.io/v1", "", "{group: '', resource: secrets}"},
}

// BenchmarkRewriteBesideMigration has keyturn and Kubernetes' own
// StorageVersionMigration rewrite the same Secrets in turns, while another client
// uses the server. The controller manager runs throughout, as in a cluster.
//
// The figures are medians of the rounds. On loopback the servers' CPU sets the limit.
// With etcd further away, the wait for it does.
func BenchmarkRewriteBesideMigration(b *testing.B) {
	b.Run("loopback", func(b *testing.B) { benchmarkBesideMigration(b, 5000, 0, 3) })
	b.Run("etcd-20ms-away", func(b *testing.B) { benchmarkBesideMigration(b, 1000, 20*time.Millisecond, 1) })
}

func benchmarkBesideMigration(b *testing.B, count int, roundTrip time.Duration, rounds int) {
	r := newRewriteBed(b, count, 1<<10)
	api := migrationAPIs[testenv.Kubernetes()]
	r.Args = append(r.Args, "--feature-gates="+api.gates, "--runtime-config="+api.version+"=true")
	if roundTrip > 0 {
		r.SetFlag("--etcd-servers", delayed(b, r.Etcd.Endpoints[0], roundTrip))
	}
	r.Restart()
	testenv.Start(b, testenv.KubeTool(b, "kube-controller-manager", testenv.Kubernetes()), "--kubeconfig="+r.Kubeconfig, "--feature-gates="+api.gates,
		"--controllers=garbage-collector-controller,storage-version-migrator-controller", "--leader-elect=false", "--secure-port=0")
	r.MustDo(http.MethodPost, configMaps, "metadata: {name: bystander}")

	type samples struct{ took, p99, clientCPU, serversCPU []time.Duration }
	names := []string{"migration", "default", "--concurrency=4", "--concurrency=32"}
	all := make([]samples, len(names))
	for range rounds {
		for i, name := range names {
			r.makeStale()
			rewrite := func() { r.keyturn(name) }
			switch name {
			case "migration":
				rewrite = r.startMigration(api)
			case "default":
				rewrite = func() { r.keyturn() }
			}
			var cost cpuCost
			var latencies []time.Duration
			began, s := time.Now(), &all[i]
			r.charge(&cost, func() { latencies = r.latenciesDuring(rewrite) })
			s.took, s.p99 = append(s.took, time.Since(began)), append(s.p99, percentile(latencies, 99))
			s.clientCPU, s.serversCPU = append(s.clientCPU, cost.client), append(s.serversCPU, cost.servers)
			r.requireRewritten()
		}
	}
	median := func(durations []time.Duration) float64 { return percentileMillis(durations, 50) }
	for i, s := range all {
		b.Run(names[i], func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*float64(count)/median(s.took), "objects/s")
			b.ReportMetric(median(all[0].took)/median(s.took), "x-faster")
			b.ReportMetric(median(s.p99), "p99-ms")
			b.ReportMetric(median(s.clientCPU)/float64(count), "keyturn-cpu-ms/object")
			b.ReportMetric(median(s.serversCPU)/float64(count), "servers-cpu-ms/object")
		})
	}
}

// startMigration returns once one has written its first Secret. The controller waits until
// its cache has seen a Secret that is newer than the migration, so one is written meanwhile.
func (r *rewriteBed) startMigration(api migrationAPI) (finish func()) {
	// The controller skips an object that has changed since its cache saw it, so that has to catch up.
	time.Sleep(3 * time.Second)
	migrations, name := "/apis/"+api.version+"/storageversionmigrations", "secrets-"+strings.ToLower(rand.Text())
	watching, stop := context.WithCancel(r.b.Context())
	defer stop()
	written := r.Etcd.Client.Watch(watching, "/registry/secrets/default/", clientv3.WithPrefix())
	r.MustDo(http.MethodPost, migrations, "{metadata: {name: "+name+"}, spec: {resource: "+api.secrets+"}}")
	await := func(done wait.ConditionWithContextFunc) {
		fx.Must(r.b, wait.PollUntilContextTimeout(r.b.Context(), 100*time.Millisecond, 5*time.Minute, true, done))
	}
	await(func(context.Context) (bool, error) {
		select {
		case <-written:
			return true, nil
		default:
			return false, r.PutSecret("kube-system", "nudge", rand.Text())
		}
	})
	return func() {
		await(func(context.Context) (bool, error) {
			var migration struct {
				Status struct{ Conditions []metav1.Condition }
			}
			err := json.Unmarshal(r.MustDo(http.MethodGet, migrations+"/"+name, ""), &migration)
			return meta.IsStatusConditionTrue(migration.Status.Conditions, "Succeeded"), err
		})
	}
}

// latenciesDuring updates and reads a ConfigMap in turn, with 10 ms between requests.
func (r *rewriteBed) latenciesDuring(work func()) (latencies []time.Duration) {
	ctx, stop := context.WithCancel(r.b.Context())
	var client errgroup.Group
	client.Go(func() error {
		for ctx.Err() == nil {
			method, body := http.MethodGet, ""
			if len(latencies)%2 == 0 {
				method, body = http.MethodPatch, fmt.Sprintf(`{"data": {"n": %q}}`, rand.Text())
			}
			began := time.Now()
			if _, err := r.Do(method, configMaps+"/bystander", body); err != nil {
				return err
			}
			latencies = append(latencies, time.Since(began))
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	})
	work()
	stop()
	fx.Must(r.b, client.Wait())
	return latencies
}
