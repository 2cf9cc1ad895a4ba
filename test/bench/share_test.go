package bench

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkShare times from just before the rename of one member's source until
// inotify reports that both other members' sources have been replaced. Sharing
// asks nothing of the API servers, so one runs only until it has filled etcd.
//
// The baseline takes turns with it, and makes only the durable writes that come
// one after another on that way: three in etcd, and five files.
func BenchmarkShare(b *testing.B) {
	const samples, rest = 30, 200 * time.Millisecond
	store := testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true})
	secret := testenv.WriteFile(b, "sa.key", rand.Text()+rand.Text())
	var machines []*rig.Machine
	var watchers []*fsnotify.Watcher
	for i := range 3 {
		m := rig.NewMachine(b, fmt.Sprint("cp", i+1))
		m.Flags = []string{"--share-secret", secret}
		m.WithAPIServer(testenv.APIServerOptions{Etcd: store}).Seed(firstSource)
		if i == 0 {
			m.API.Start()
			m.API.Kill()
		}
		m.StartDaemon()
		m.Await("generation 1", func(s status.Status) bool { return len(s.Members) == i+1 && s.Members[i].Generation == 1 })
		watcher, err := fsnotify.NewWatcher()
		fx.Must(b, err)
		b.Cleanup(func() { _ = watcher.Close() })
		fx.Must(b, watcher.Add(filepath.Dir(m.Source)))
		machines, watchers = append(machines, m), append(watchers, watcher)
	}

	dir := b.TempDir()
	var ours, bare []time.Duration
	for n := range samples {
		source := fmt.Sprintf("# edit %d\n%s", n, firstSource)
		time.Sleep(rest)
		began := time.Now()
		machines[0].Deliver(source)
		for i := 1; i < len(machines); i++ {
			awaitReplaced(b, watchers[i], machines[i].Source)
		}
		ours = append(ours, time.Since(began))
		for _, m := range machines {
			fx.Equal(b, "source of "+m.Name, m.SourceHash(), config.Hash([]byte(source)))
		}

		time.Sleep(rest)
		began = time.Now()
		for range 3 {
			store.Put("/baseline", []byte(source))
		}
		for range 5 {
			replace(b, filepath.Join(dir, "file"), []byte(source))
			syncDir(b, dir)
		}
		bare = append(bare, time.Since(began))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(ours, 50), "p50-ms")
	b.ReportMetric(percentileMillis(ours, 100), "max-ms")
	b.ReportMetric(percentileMillis(bare, 50), "writes-p50-ms")
	b.ReportMetric(percentileMillis(ours, 50)/percentileMillis(bare, 50), "x-writes")
}
