package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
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
	b.Run("standalone", func(b *testing.B) { benchmarkPublish(b, standalone(b, 0), 100) })
	// The API server polls too seldom to confirm these edits, so each stays in the
	// ledger. There are few, lest that grow beyond what a cluster would hold.
	b.Run("connected", func(b *testing.B) {
		benchmarkPublish(b, join(b, testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}), "cp1"), 30)
	})
}

// BenchmarkPublishWithArchive makes the same edits, in turns, on a daemon that has
// archived nothing and on one that has 5,000 rotations' configs and their history.
func BenchmarkPublishWithArchive(b *testing.B) {
	fresh, old := standalone(b, 0), standalone(b, 5000)
	var freshTook, oldTook []time.Duration
	for n := range 100 {
		freshTook, oldTook = append(freshTook, publishEdit(b, fresh, n)), append(oldTook, publishEdit(b, old, n))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(freshTook, 50), "empty-p50-ms")
	b.ReportMetric(percentileMillis(oldTook, 50), "p50-ms")
	b.ReportMetric(percentileMillis(oldTook, 50)/percentileMillis(freshTook, 50), "x-empty")
	b.ReportMetric(percentileMillis(oldTook[:1], 50), "first-ms")
	_, with := rss(b, old.Daemon)
	_, without := rss(b, fresh.Daemon)
	b.ReportMetric(mebibytes(with-without), "added-MiB")
}

// standalone starts a daemon with no cluster, which has already published some configs.
func standalone(b *testing.B, archived int) *rig.Machine {
	m := rig.NewMachine(b, "cp1")
	archive := statedir.OpenArchive(m.StateDir)
	for n := range archived {
		data := []byte(fx.File(fx.Static("aescbc", fmt.Sprint("past", n+1), fmt.Sprint("past", n))))
		if n == archived-1 {
			data = []byte(firstSource)
		}
		fx.Must(b, archive.Put(data))
		fx.Must(b, archive.Log(statedir.Event{Time: time.Now(), Kind: statedir.Published, Hash: config.Hash(data)}))
	}
	m.Seed(firstSource)
	m.StartDaemon()
	m.AwaitInSync()
	return m
}

// rest lets each sample start from idle processes, as it would in use.
const rest = 50 * time.Millisecond

func editedSource(n int) []byte {
	var keys []string
	for i := range n/10 + 2 {
		keys = append(keys, fmt.Sprint("key", i))
	}
	return fmt.Appendf(nil, "# edit %d\n%s", n, fx.File(fx.Static("aescbc", keys...)))
}

func publishEdit(b *testing.B, m *rig.Machine, n int) time.Duration {
	watcher, err := fsnotify.NewWatcher()
	fx.Must(b, err)
	defer func() { _ = watcher.Close() }()
	fx.Must(b, watcher.Add(filepath.Dir(m.Published)))
	writeSynced(b, m.Source+".new", editedSource(n))
	time.Sleep(rest)
	began := time.Now()
	fx.Must(b, os.Rename(m.Source+".new", m.Source))
	awaitReplaced(b, watcher, m.Published)
	took := time.Since(began)
	if m.PublishedText() != string(editedSource(n)) {
		b.Fatalf("edit %d was not published as it is", n)
	}
	m.Await("the end of the publish", func(s status.Status) bool { return s.PublishedHash == s.SourceHash })
	return took
}

func benchmarkPublish(b *testing.B, m *rig.Machine, samples int) {
	archiveDir, stateDir, publishedDir := b.TempDir(), b.TempDir(), b.TempDir()

	var ours, bare []time.Duration
	for n := range samples {
		ours = append(ours, publishEdit(b, m, n))

		record, err := os.ReadFile(filepath.Join(m.StateDir, "state.json"))
		fx.Must(b, err)
		time.Sleep(rest)
		began := time.Now()
		replace(b, filepath.Join(archiveDir, fmt.Sprint(n)), editedSource(n))
		syncDir(b, archiveDir)
		replace(b, filepath.Join(stateDir, "state"), record)
		syncDir(b, stateDir)
		replace(b, filepath.Join(publishedDir, "published"), editedSource(n))
		bare = append(bare, time.Since(began))
		syncDir(b, publishedDir)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(ours, 50), "p50-ms")
	b.ReportMetric(percentileMillis(ours, 90), "p90-ms")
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
