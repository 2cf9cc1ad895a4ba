package ledger

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func TestOnlyAPluginWithTheSameKeyOpensACanary(t *testing.T) {
	for _, provider := range []config.Provider{config.KMSv1, config.KMSv2} {
		t.Run(string(provider), func(t *testing.T) {
			start := func(key string) (*kmstest.Plugin, config.Entry) {
				p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms"), Key: []byte(key)})
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(p.Stop)
				return p, config.Entry{Key: config.Key{Provider: provider, Name: "vault"}, KMS: config.KMS{Endpoint: p.Endpoint(), Timeout: time.Minute}}
			}
			_, own := start("shared")
			peerPlugin, peer := start("shared")
			_, other := start("another")

			sealed, err := Plugins{}.Seal(t.Context(), own)
			if err != nil {
				t.Fatal(err)
			}
			var sample Sample
			if data, err := json.Marshal(sealed); err != nil || json.Unmarshal(data, &sample) != nil || !reflect.DeepEqual(sample, sealed) {
				t.Fatalf("%+v reads back as %+v: %v", sealed, sample, err)
			}
			expect := func(about string, e config.Entry, c Sample, want bool) {
				t.Helper()
				if passed, err := (Plugins{}).Open(t.Context(), e, c); passed != want || err != nil {
					t.Errorf("%s: got %t, %v; want %t", about, passed, err, want)
				}
			}
			expect("the same key", peer, sample, true)
			expect("another key", other, sample, false)
			expect("other bytes", peer, Sample{Sealed: sample.Sealed, Digest: digest(nil)}, false)

			peerPlugin.DenyDecrypt(true)
			if passed, _ := (Plugins{}).Open(t.Context(), peer, sample); passed {
				t.Error("a plugin that may not decrypt passed")
			}
			peerPlugin.Stop()
			if passed, err := (Plugins{}).Open(t.Context(), peer, sample); passed || err == nil {
				t.Errorf("a plugin that is out: got %t, %v; want an error", passed, err)
			}
			if _, err := (Plugins{}).Seal(t.Context(), peer); err == nil {
				t.Error("a plugin that is out sealed a sample")
			}
		})
	}
}

func TestATrialCountsOnlyWhileItsSampleIsOffered(t *testing.T) {
	key := config.Key{Provider: config.KMSv2, Name: "vault"}
	l := New()
	l.Members["a"] = Member{Samples: []Sample{{Key: key, Digest: "current"}}}
	l.Members["b"] = Member{Trials: []Trial{{key, "current", true}}}
	l.Members["c"] = Member{Samples: []Sample{{Key: key, Digest: "untried"}}, Trials: []Trial{{key, "current", false}}}
	l.Members["d"] = Member{Trials: []Trial{{key, "replaced", true}}}
	want := map[plan.Trial]bool{
		{Reader: "b", Writer: "a", ReaderKey: key, WriterKey: key}: true,
		{Reader: "c", Writer: "a", ReaderKey: key, WriterKey: key}: false,
	}
	if got := l.Trials(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	l.Members["c"] = Member{Trials: l.Members["c"].Trials}
	want[plan.Trial{Reader: "a", Writer: "c", ReaderKey: key, WriterKey: key}] = false
	if got := l.Trials(); !maps.Equal(got, want) {
		t.Errorf("with the sample withheld: got %v, want %v", got, want)
	}
}
