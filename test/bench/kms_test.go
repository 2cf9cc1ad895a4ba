package bench

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkIdleKMSCalls counts the calls that reach one member's plugin, on a
// cluster of one and one of three. Three key IDs are in use, which is as dear as
// it gets. The API server is asked for /readyz every second, as by a kubelet, and
// its own count of its calls is taken off the plugin's.
func BenchmarkIdleKMSCalls(b *testing.B) {
	const window = 5 * time.Minute
	members := map[string]kmsMember{"alone": kmsCluster(b, 1), "of-three": kmsCluster(b, 3)}
	time.Sleep(80 * time.Second) // the first round makes what later ones only try

	type count struct{ all, server float64 }
	before := map[string]count{}
	for name, m := range members {
		before[name] = count{m.allCalls(), m.serverCalls()}
	}
	began := time.Now()
	for time.Since(began) < window {
		for _, m := range members {
			m.API.MustDo(http.MethodGet, "/readyz", "")
		}
		time.Sleep(time.Second)
	}
	b.ReportMetric(0, "ns/op")
	for name, m := range members {
		all, server, minutes := m.allCalls()-before[name].all, m.serverCalls()-before[name].server, time.Since(began).Minutes()
		b.ReportMetric((all-server)/minutes, "keyturn-"+name+"-calls/min")
		b.ReportMetric(server/minutes, "kube-apiserver-"+name+"-calls/min")
		m.AwaitInSync()
	}
}

type kmsMember struct {
	*rig.Machine
	plugin *kmstest.Plugin
}

// kmsCluster returns the first of some members that have a plugin each.
func kmsCluster(b *testing.B, size int) kmsMember {
	store := testenv.StartEtcd(b, testenv.EtcdOptions{})
	var members []kmsMember
	for i := range size {
		plugin, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(b), "kms.sock"), Key: []byte("shared"), KeyID: "key-3"})
		fx.Must(b, err)
		b.Cleanup(plugin.Stop)
		name := fmt.Sprint("cp", i+1)
		m := rig.NewMachine(b, name).WithAPIServer(testenv.APIServerOptions{Etcd: store, Hostname: name})
		m.Seed(fx.File(fx.KMS("v2", "vault", plugin, 3*time.Second)))
		for n := 0; i == 0 && n < 3; n++ {
			plugin.SetKeyID(fmt.Sprint("key-", n+1))
			store.LoadSecrets(testenv.Secrets{EncryptionConfig: m.Published, First: n * 100, Count: 100})
		}
		m.API.Start()
		m.StartDaemon()
		members = append(members, kmsMember{m, plugin})
	}
	for _, m := range members {
		m.AwaitInSync()
	}
	return members[0]
}

func (m kmsMember) allCalls() float64 {
	calls := m.plugin.Calls()
	return float64(calls.Status + calls.Encrypt + calls.Decrypt)
}

func (m kmsMember) serverCalls() (sum float64) {
	for line := range strings.Lines(string(m.API.MustDo(http.MethodGet, "/metrics", ""))) {
		_, calls := series(line, "apiserver_envelope_encryption_kms_operations_latency_seconds_count", "")
		sum += calls
	}
	return sum
}
