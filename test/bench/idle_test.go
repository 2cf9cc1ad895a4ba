package bench

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// BenchmarkIdle watches a daemon that is connected to etcd and an API server,
// from the end of its start-up scan of 10,000 Secrets. The memory is the most
// that was resident at any second, the binary's own pages included.
func BenchmarkIdle(b *testing.B) {
	// The daemon is a copy, as a package installs it. The kernel maps a file that the
	// linker has just written in larger pieces, which makes 10 MiB more look resident.
	installed := filepath.Join(b.TempDir(), "keyturn")
	fx.Must(b, exec.Command("install", testenv.Keyturn(b), installed).Run())
	b.Setenv("KEYTURN_BINARY", installed)
	b.Run("plain", func(b *testing.B) { benchmarkIdle(b) })
	b.Run("shared-and-scheduled", func(b *testing.B) {
		benchmarkIdle(b, "--share-secret", testenv.WriteFile(b, "sa.key", rand.Text()+rand.Text()), "--rotate-every=90d")
	})
}

func benchmarkIdle(b *testing.B, flags ...string) {
	const (
		secrets = 10_000
		// The daemon's slowest cycle but for the scan is a minute: its look at
		// the API server.
		window = 61 * time.Second
	)
	store := testenv.StartEtcd(b, testenv.EtcdOptions{})
	m := join(b, store, "cp1", flags...)
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: m.Published, Count: secrets, Size: 1 << 10})
	m.Daemon.Stop()
	m.Unasked = true
	m.StartDaemon()
	testenv.Eventually(b, func() error {
		_, page, err := m.Get("/metrics")
		if _, scanned := series(page, "keyturn_stored_objects", `resource="secrets"`); err == nil && scanned != secrets {
			err = fmt.Errorf("the start-up scan has counted %v Secrets", scanned)
		}
		return err
	})
	m.AwaitInSync()
	time.Sleep(15 * time.Second) // for the scan of its first rewrite, which waits for a drain and a Lease

	var most, mostPrivate int64
	began, before := time.Now(), cpuTime(b, m.Daemon.Pid())
	for time.Since(began) < window {
		time.Sleep(time.Second)
		all, private := rss(b, m.Daemon)
		most, mostPrivate = max(most, all), max(mostPrivate, private)
	}
	share := (cpuTime(b, m.Daemon.Pid()) - before).Seconds() / time.Since(began).Seconds()
	m.AwaitInSync()

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(mebibytes(most), "rss-MiB")
	b.ReportMetric(mebibytes(mostPrivate), "private-MiB")
	b.ReportMetric(mebibytes(m.Daemon.PeakRSS()), "start-up-peak-MiB")
	b.ReportMetric(100*share, "%-of-a-core")
}
