package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkCommands times each command that reads every object, in turns with a
// scan of the same etcd, on a member whose daemon is idle.
func BenchmarkCommands(b *testing.B) {
	for _, count := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) { benchmarkCommands(b, count) })
	}
}

func benchmarkCommands(b *testing.B, count int) {
	store := testenv.StartEtcd(b, testenv.EtcdOptions{Quota: 8 << 30})
	// With its cache, the API server would spend minutes of the two cores on taking in the Secrets.
	m := rig.NewMachine(b, "cp1").WithAPIServer(testenv.APIServerOptions{Etcd: store, Flags: []string{"--watch-cache=false"}})
	m.Seed(firstSource)
	m.API.Start()
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: m.Published, Count: count, Size: 1 << 10})
	m.StartDaemon()
	for _, condition := range []status.ConditionType{status.Readable, status.Verified, status.Recoverable} {
		m.AwaitCondition(condition, status.True)
	}
	snapshot := filepath.Join(b.TempDir(), "backup.db")
	store.Snapshot(snapshot)
	private, public := m.RecoveryKey()
	heir := rig.NewMachine(b, "heir")

	commands := []struct {
		name string
		on   *rig.Machine
		args []string
	}{
		{"scan", m, []string{"scan"}},
		{"report", m, []string{"report"}},
		{"rotate-preflight", m, []string{"rotate", "--dry-run"}},
		{"preflight", m, []string{"preflight"}},
		{"recover", m, []string{"recover"}},
		{"scan-snapshot", m, []string{"scan", "--snapshot", snapshot, "--config", m.Published}},
		{"scan-residue", m, []string{"scan", "--snapshot", snapshot, "--config", m.Published, "--residue"}},
		{"recover-snapshot", m, []string{"recover", "--snapshot", snapshot}},
		{"recover-rebuild", heir, []string{"recover", "--snapshot", snapshot, "--config", heir.Source, "--keys-from", private, "--recovery-key", public, "--advertise-address=192.0.2.1"}},
	}
	took := map[string][]time.Duration{}
	for range 7 {
		for _, c := range commands {
			began := time.Now()
			c.on.Expect(0, c.args...)
			took[c.name] = append(took[c.name], time.Since(began))
		}
	}
	for _, c := range commands {
		b.Run(c.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(took[c.name], 50), "ms")
			b.ReportMetric(percentileMillis(took[c.name], 50)/percentileMillis(took["scan"], 50), "x-scan")
		})
	}
}
