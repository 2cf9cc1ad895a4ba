package gate

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func TestATrialDoesNotOutliveThePluginsKey(t *testing.T) {
	socket := filepath.Join(testenv.SocketDir(t), "kms")
	start := func(key string) *kmstest.Plugin {
		p, err := kmstest.Start(kmstest.Config{Socket: socket, Key: []byte(key)})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		return p
	}
	plugin := start("shared")
	file, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", plugin, time.Second))))
	fx.Must(t, err)
	now := time.Now()
	g := &Gate{cfg: Config{Name: "cp1", Plugins: ledger.Plugins{}, Now: func() time.Time { return now }}, Facts: Facts{Published: file}}
	theirs, err := g.cfg.Plugins.Seal(t.Context(), file.KMSEntries()[0])
	fx.Must(t, err)
	aMinuteOn := func() []ledger.Trial {
		now = now.Add(time.Minute)
		g.refreshSamples(t.Context(), &ledger.Ledger{Members: map[string]ledger.Member{"cp2": {Samples: []ledger.Sample{theirs}}}})
		return g.samples.trials
	}

	if trials := aMinuteOn(); len(trials) != 1 || !trials[0].Passed {
		t.Fatalf("with the same key: %+v", trials)
	}
	plugin.Stop()
	if trials := aMinuteOn(); len(trials) != 0 {
		t.Fatalf("with no plugin: %+v", trials)
	}
	fx.Equal(t, "the plugin is out", g.publishedPluginOut(), true)
	now = now.Add(retryInterval)
	g.refreshSamples(t.Context(), &ledger.Ledger{})
	fx.Equal(t, "the plugin is out", g.publishedPluginOut(), true)
	start("another")
	if trials := aMinuteOn(); len(trials) != 1 || trials[0].Passed {
		t.Fatalf("with another key: %+v", trials)
	}
}
