package trials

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

// member is one whose published file is all that names a KMS.
type member struct {
	Trials
	published *config.File
}

func (m *member) pass(ctx context.Context, l *ledger.Ledger) {
	m.Refresh(ctx, l, m.published.KMSEntries())
}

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
	m := &member{Trials{Member: "cp1", Plugins: ledger.Plugins{}, Now: func() time.Time { return now }}, file}
	theirs, err := m.Plugins.Seal(t.Context(), file.KMSEntries()[0])
	fx.Must(t, err)
	aMinuteOn := func() []ledger.Trial {
		now = now.Add(time.Minute)
		m.pass(t.Context(), &ledger.Ledger{Members: map[string]ledger.Member{"cp2": {Samples: []ledger.Sample{theirs}}}})
		return m.Results
	}

	if trials := aMinuteOn(); len(trials) != 1 || !trials[0].Passed {
		t.Fatalf("with the same key: %+v", trials)
	}
	plugin.Stop()
	if trials := aMinuteOn(); len(trials) != 0 {
		t.Fatalf("with no plugin: %+v", trials)
	}
	fx.Equal(t, "the plugin is out", m.AnyOut(file), true)
	now = now.Add(retryInterval)
	m.pass(t.Context(), &ledger.Ledger{})
	fx.Equal(t, "the plugin is out", m.AnyOut(file), true)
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
	var members []*member
	join := func(name, key string) (*member, *counted) {
		p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms"), Key: []byte(key)})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		file, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", p, time.Minute))))
		fx.Must(t, err)
		plugins := &counted{}
		members = append(members, &member{Trials{Member: name, Plugins: plugins, Now: func() time.Time { return now }}, file})
		return members[len(members)-1], plugins
	}
	run := func(d time.Duration) {
		for end := now.Add(d); now.Before(end); now = now.Add(10 * time.Second) {
			for _, m := range members {
				m.pass(t.Context(), l)
				l.Members[m.Member] = ledger.Member{Samples: m.Samples, Trials: m.Results}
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

	wrong.Retry()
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
	m := &member{Trials{Member: "cp2", Plugins: plugins, Now: func() time.Time { return now }}, file}
	passAfter := func(d time.Duration) {
		now = now.Add(d)
		m.pass(t.Context(), l)
	}

	passAfter(0)
	passAfter(kmsclient.Backoff().Duration - time.Second) // checks the sample, and repeats no trial yet
	wrong.Stop()
	start(dir+"/own", "shared")
	passAfter(time.Second)
	fx.Equal(t, "samples offered once the trial has passed", len(m.Samples), 0)
	passAfter(time.Second)
	fx.Equal(t, "samples offered after the next pass", len(m.Samples), 1)
	passed, err := plugins.Open(t.Context(), peer.KMSEntries()[0], m.Samples[0])
	fx.Must(t, err)
	fx.Equal(t, "the peer opens it", passed, true)
}
