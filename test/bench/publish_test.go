package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkPublish times from just before the rename of the source until inotify
// reports that the published file has been replaced. Every edit changes a
// comment, and every tenth adds a key to read with.
//
// The baseline takes turns with it on the same file system, and does only the
// writes that have to be durable by then: the archived file and its directory,
// the state file and its directory, and the new published file.
func BenchmarkPublish(b *testing.B) {
	b.Run("standalone", func(b *testing.B) {
		m := rig.NewMachine(b, "cp1")
		m.Deliver(firstSource)
		m.StartDaemon()
		m.AwaitInSync()
		benchmarkPublish(b, m, 100)
	})
	// The API server polls too seldom to confirm these edits, so each stays in the
	// ledger. There are few, lest that grow beyond what a cluster would hold.
	b.Run("connected", func(b *testing.B) {
		benchmarkPublish(b, join(b, testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}), "cp1"), 30)
	})
}

func benchmarkPublish(b *testing.B, m *rig.Machine, samples int) {
	// Each sample starts from idle processes, as it would in use.
	const rest = 50 * time.Millisecond
	watcher, err := fsnotify.NewWatcher()
	fx.Must(b, err)
	defer func() { _ = watcher.Close() }()
	fx.Must(b, watcher.Add(filepath.Dir(m.Published)))
	archiveDir, stateDir, publishedDir := b.TempDir(), b.TempDir(), b.TempDir()

	keys := []string{"key0"}
	var ours, cpu, bare []time.Duration
	for n := range samples {
		if n%10 == 0 {
			keys = append(keys, fmt.Sprint("key", len(keys)))
		}
		source := fmt.Sprintf("# edit %d\n%s", n, fx.File(fx.Static("aescbc", keys...)))
		writeSynced(b, m.Source+".new", []byte(source))
		time.Sleep(rest)
		before, began := cpuTime(b, m.Daemon.Pid()), time.Now()
		fx.Must(b, os.Rename(m.Source+".new", m.Source))
		awaitReplaced(b, watcher, m.Published)
		ours, cpu = append(ours, time.Since(began)), append(cpu, cpuTime(b, m.Daemon.Pid())-before)
		if m.PublishedText() != source {
			b.Fatalf("edit %d was not published as it is", n)
		}
		m.Await("the end of the publish", func(s status.Status) bool { return s.PublishedHash == s.SourceHash })

		record, err := os.ReadFile(filepath.Join(m.StateDir, "state.json"))
		fx.Must(b, err)
		time.Sleep(rest)
		began = time.Now()
		replace(b, filepath.Join(archiveDir, fmt.Sprint(n)), []byte(source))
		syncDir(b, archiveDir)
		replace(b, filepath.Join(stateDir, "state"), record)
		syncDir(b, stateDir)
		replace(b, filepath.Join(publishedDir, "published"), []byte(source))
		bare = append(bare, time.Since(began))
		syncDir(b, publishedDir)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(ours, 50), "p50-ms")
	b.ReportMetric(percentileMillis(ours, 90), "p90-ms")
	b.ReportMetric(percentileMillis(cpu, 50), "daemon-cpu-p50-ms")
	b.ReportMetric(percentileMillis(bare, 50), "fsyncs-p50-ms")
	b.ReportMetric(percentileMillis(ours, 50)-percentileMillis(bare, 50), "added-p50-ms")
	b.ReportMetric(percentileMillis(ours, 50)/percentileMillis(bare, 50), "x-fsyncs")
}

func awaitReplaced(b *testing.B, watcher *fsnotify.Watcher, path string) {
	timeout := time.After(testenv.Patience)
	for {
		select {
		case event := <-watcher.Events:
			if event.Name == path && event.Has(fsnotify.Create) {
				return
			}
		case err := <-watcher.Errors:
			b.Fatal(err)
		case <-timeout:
			b.Fatalf("%s was not replaced", path)
		}
	}
}

func writeSynced(b *testing.B, path string, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	fx.Must(b, err)
	_, err = file.Write(data)
	fx.Must(b, errors.Join(err, file.Sync(), file.Close()))
}

func replace(b *testing.B, path string, data []byte) {
	writeSynced(b, path+".new", data)
	fx.Must(b, os.Rename(path+".new", path))
}

func syncDir(b *testing.B, path string) {
	dir, err := os.Open(path)
	fx.Must(b, err)
	fx.Must(b, errors.Join(dir.Sync(), dir.Close()))
}
