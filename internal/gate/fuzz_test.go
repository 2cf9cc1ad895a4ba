package gate

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

type steadyServer apiserver.Observation

func (s steadyServer) Observe(context.Context) (apiserver.Observation, error) {
	return apiserver.Observation(s), nil
}

// Whatever the record and the history hold, the gate starts, serves the
// published file and leaves it alone.
func FuzzStateDirectory(f *testing.F) {
	const sample = "../statedir/testdata/format1"
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(sample, name))
		fx.Must(f, err)
		return data
	}
	f.Add(read("state.json"), read("history.jsonl"), true)
	f.Add([]byte(`{"version":1,"live":{"origin":"sole","running":[{}]},"pending":{}}`), []byte("{"), false)
	published, err := config.Parse(read(statedir.OwnPublished))
	fx.Must(f, err)

	f.Fuzz(func(t *testing.T, record, history []byte, reportsHash bool) {
		dir := t.TempDir()
		fx.Must(t, os.CopyFS(dir, os.DirFS(sample)))
		fx.Must(t, os.WriteFile(filepath.Join(dir, "state.json"), record, 0o600))
		fx.Must(t, os.WriteFile(filepath.Join(dir, "history.jsonl"), history, 0o600))
		disk, err := statedir.Open(dir, "")
		if err != nil {
			fx.Contains(t, err.Error(), "has format")
			return
		}
		defer disk.Close()
		server := steadyServer{Encrypts: true, AutoReload: true, ReportsHash: reportsHash}
		if reportsHash {
			server.Hash = published.Hash()
		}
		g := New(Config{Name: "cp1", Disk: disk, Server: server, Now: time.Now})
		ctx := klog.NewContext(t.Context(), logr.Discard())
		pass := reloader.Pass{Source: (*kms.Config)(published), SourceHash: published.Hash()}
		for range 2 {
			_, err := g.Next(ctx, pass)
			fx.Must(t, err)
			pass.Current = pass.Source
		}
		fx.Contains(t, g.Snapshot().Published.Hash(), published.Hash())
		content, err := disk.ReadPublished()
		fx.Must(t, err)
		fx.Contains(t, config.Hash(content.Data), published.Hash())
	})
}
