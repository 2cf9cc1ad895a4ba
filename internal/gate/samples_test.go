package gate

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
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

// counted counts the samples that a plugin is denied.
type counted struct {
	ledger.Plugins
	calls, denials int
}

func (c *counted) Seal(ctx context.Context, e config.Entry) (ledger.Sample, error) {
	c.calls++
	return c.Plugins.Seal(ctx, e)
}

func (c *counted) Open(ctx context.Context, e config.Entry, sample ledger.Sample) (bool, error) {
	passed, err := c.Plugins.Open(ctx, e, sample)
	if c.calls++; !passed {
		c.denials++
	}
	return passed, err
}

func TestTrialsAreSeldomRepeated(t *testing.T) {
	now := time.Now()
	l := &ledger.Ledger{Members: map[string]ledger.Member{}}
	var gates []*Gate
	join := func(name, key string) (*Gate, *counted) {
		p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms"), Key: []byte(key)})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		file, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", p, time.Minute))))
		fx.Must(t, err)
		plugins := &counted{}
		gates = append(gates, &Gate{cfg: Config{Name: name, Plugins: plugins, Now: func() time.Time { return now }}, Facts: Facts{Published: file}})
		return gates[len(gates)-1], plugins
	}
	run := func(d time.Duration) {
		for end := now.Add(d); now.Before(end); now = now.Add(10 * time.Second) {
			for _, g := range gates {
				g.refreshSamples(t.Context(), l)
				l.Members[g.cfg.Name] = ledger.Member{Samples: g.samples.own, Trials: g.samples.trials}
			}
		}
	}

	_, first := join("cp1", "shared")
	run(10 * time.Minute)
	fx.Equal(t, "calls of a member that is alone", first.calls, 1)

	join("cp2", "shared")
	wrong, third := join("cp3", "wrong")
	run(time.Minute)
	first.calls = 0
	run(3 * time.Minute)
	fx.Equal(t, "calls of a member of three in three minutes", first.calls, 6)
	fx.Equal(t, "samples that the newcomer offers", len(l.Members["cp3"].Samples), 0)
	fx.Equal(t, "its denials, one for each peer", third.denials, 2)

	wrong.RetryKMS()
	run(4 * time.Minute)
	fx.Equal(t, "its denials after a request", third.denials, 4)
	run(10 * time.Minute)
	fx.Equal(t, "its denials after the first pause, and within the second", third.denials, 6)
	fx.Equal(t, "denials of another member", first.denials, 0)
}

func TestASampleFromBeforeAMendIsNeverOffered(t *testing.T) {
	start := func(socket, key string) (*kmstest.Plugin, *config.File) {
		p, err := kmstest.Start(kmstest.Config{Socket: socket, Key: []byte(key)})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		file, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", p, time.Minute))))
		fx.Must(t, err)
		return p, file
	}
	dir, now, plugins := testenv.SocketDir(t), time.Now(), ledger.Plugins{}
	_, peer := start(dir+"/peer", "shared")
	theirs, err := plugins.Seal(t.Context(), peer.KMSEntries()[0])
	fx.Must(t, err)
	l := &ledger.Ledger{Members: map[string]ledger.Member{"cp1": {Samples: []ledger.Sample{theirs}}}}
	wrong, file := start(dir+"/own", "wrong")
	g := &Gate{cfg: Config{Name: "cp2", Plugins: plugins, Now: func() time.Time { return now }}, Facts: Facts{Published: file}}
	passAfter := func(d time.Duration) {
		now = now.Add(d)
		g.refreshSamples(t.Context(), l)
	}

	passAfter(0)
	passAfter(kmsclient.Backoff().Duration - time.Second) // checks the sample, and repeats no trial yet
	wrong.Stop()
	start(dir+"/own", "shared")
	passAfter(time.Second)
	fx.Equal(t, "samples offered once the trial has passed", len(g.samples.own), 0)
	passAfter(time.Second)
	fx.Equal(t, "samples offered after the next pass", len(g.samples.own), 1)
	passed, err := plugins.Open(t.Context(), peer.KMSEntries()[0], g.samples.own[0])
	fx.Must(t, err)
	fx.Equal(t, "the peer opens it", passed, true)
}
