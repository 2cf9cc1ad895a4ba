package ledger

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestSamples(t *testing.T) { testenv.OnEachStore(t, testSamples) }

func testSamples(t *testing.T, e *testenv.Etcd) {
	store, err := NewStore(e.Dial())
	fx.Must(t, err)
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

	t.Run("rotation", func(t *testing.T) {
		const key = "/keyturn/records/registry#rotation"
		keys := []config.Key{{Provider: config.AESCBC, Name: "key2", Fingerprint: "00112233445566778899aabbccddeeff"}}
		want := Rotations{
			Version: 1,
			Current: &Rotation{Member: "cp2", By: "alice", Keys: keys, Output: true, Started: at.Add(time.Hour)},
			Last:    &Rotation{Member: "cp1", By: "schedule", From: map[string]string{"kms-v2/vault": "v1"}, Started: at, Completed: at.Add(time.Minute), ScanRevision: 77},
			KeyIDs:  []status.KeyID{{Provider: "kms-v2/vault", ID: "v1", Since: at.Add(-time.Hour)}, {Provider: "kms-v2/vault", ID: "v2", Since: at}},
			Settled: map[string]string{"kms-v2/vault": "v2"},
		}
		fx.Must(t, store.SwapRotations(t.Context(), new(want)))
		e.Put(key, fx.JSONSample(t, "format1/rotation.json", e.Get(key)))
		got, err := store.LoadRotations(t.Context())
		fx.Must(t, err)
		want.Revision = got.Revision
		fx.Same(t, "rotations", got, want)

		e.Put(key, []byte(`{"version": 2, "current": []}`))
		_, err = store.LoadRotations(t.Context())
		fx.Contains(t, fmt.Sprint(err), "has format 2", "upgrade keyturn")
	})

	t.Run("rotation that revokes", func(t *testing.T) {
		const key = "/keyturn/records/registry#rotation"
		e.DeletePrefix(key)
		want := &Rotation{Member: "cp1", Revokes: true, Started: at}
		fx.Must(t, store.SwapRotations(t.Context(), &Rotations{Current: want}))
		e.Put(key, fx.JSONSample(t, "format1/rotation-revokes.json", e.Get(key)))
		got, err := store.LoadRotations(t.Context())
		fx.Must(t, err)
		fx.Same(t, "rotation", got.Current, want)
	})

	t.Run("a later release's fields follow a rotation to its end", func(t *testing.T) {
		const key = "/keyturn/records/registry#rotation"
		e.Put(key, []byte(`{"version": 1, "current": {"member": "cp2", "started": "2026-01-02T03:04:05Z", "ticket": "new"},
			"last": {"member": "cp1", "started": "2025-01-02T03:04:05Z", "ticket": "old"}}`))
		r, err := store.LoadRotations(t.Context())
		fx.Must(t, err)
		r.Current.Completed = at.Add(time.Hour)
		r.Current, r.Last = &Rotation{Member: "cp3", Started: at.Add(2 * time.Hour)}, r.Current
		fx.Must(t, store.SwapRotations(t.Context(), &r))
		fx.Equal(t, "stored", string(e.Get(key)), `{"current":{"member":"cp3","started":"2026-01-02T05:04:05Z"},`+
			`"last":{"completed":"2026-01-02T04:04:05Z","member":"cp2","started":"2026-01-02T03:04:05Z","ticket":"new"},"version":1}`)
	})

	// Only its revision means anything, so it has no content to give a version.
	t.Run("rewritten", func(t *testing.T) {
		const key = "/keyturn/records/registry#rewritten"
		e.Put(key, []byte("anything"))
		store.NoteRewrite(t.Context())
		fx.Equal(t, "content", string(e.Get(key)), "")
	})

	t.Run("dismissed Lease", func(t *testing.T) {
		const key = "/keyturn/ledger/registry"
		lease := Lease{Name: LeaseName("cp3"), Host: "cp3", Revision: 812, Renewed: at, Expires: at.Add(time.Hour)}
		now, l := at.Add(10*time.Minute), New()
		fx.Must(t, l.Remove("cp3", []Lease{lease}, nil, false, now))
		fx.Must(t, store.Swap(t.Context(), l))
		e.Put(key, fx.JSONSample(t, "format1/dismissed.json", e.Get(key)))
		l, err := store.Load(t.Context())
		fx.Must(t, err)

		lease.Revision++
		fx.Same(t, "strangers after a rewrite of the Lease", l.Strangers([]Lease{lease}, "", now), nil)
		lease.Renewed = now
		fx.Same(t, "strangers after its renewal", l.Strangers([]Lease{lease}, "", now), []string{"cp3"})
	})
}
