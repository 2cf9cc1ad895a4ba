package rotation

import (
	"context"
	"fmt"
	"testing"
	"time"

	"k8s.io/klog/v2"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func parse(t *testing.T, keys ...string) *config.File {
	f, err := config.Parse([]byte(fx.File(fx.Static("aescbc", keys...))))
	fx.Must(t, err)
	return f
}

// bench is a Rotator with records in memory, on a machine named cp1 of two.
type bench struct {
	*Rotator
	t       *testing.T
	now     *testingclock.FakeClock
	stored  ledger.Rotations
	ages    ledger.Record
	cluster Cluster
	keyID   string
	asks    int
}

func (b *bench) LoadRotations(context.Context) (ledger.Rotations, error) { return b.stored, nil }

func (b *bench) SwapRotations(_ context.Context, r *ledger.Rotations) error {
	b.stored = *r
	return nil
}

func (b *bench) Get(context.Context, string) (ledger.Record, error) { return b.ages, nil }

func (b *bench) Put(_ context.Context, _ string, data []byte, revision int64) (int64, error) {
	b.ages = ledger.Record{Data: data, Revision: revision + 1}
	return b.ages.Revision, nil
}

func newBench(t *testing.T, current ledger.Rotation) *bench {
	b := &bench{t: t, now: testingclock.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)), stored: ledger.Rotations{Current: &current}, keyID: "v1"}
	b.cluster = Cluster{
		Member: "cp1", Names: []string{"cp1", "cp2"}, Source: parse(t, "a"), SourceHash: "source", Known: true,
		WasPublished: func(*ledger.Rotation) bool { return false },
	}
	b.onMachine(t.TempDir(), Policy{})
	return b
}

// onMachine starts the Rotator afresh with a state directory.
func (b *bench) onMachine(stateDir string, policy Policy) {
	dir, err := statedir.Open(stateDir, "")
	fx.Must(b.t, err)
	b.t.Cleanup(func() { dir.Close() })
	b.Rotator, err = New(Config{
		Policy: policy, Clock: b.now, Store: b, Dir: dir, AskRewrite: func(string) { b.asks++ },
		Observe: func() (Cluster, bool) {
			b.cluster.KeyIDs = map[string]string{"kms-v2/vault": b.keyID}
			b.cluster.Members = []Member{{Name: "cp1", InSync: true, Heard: b.now.Now(), Source: "source", Current: true}}
			return b.cluster, true
		},
	})
	fx.Must(b.t, err)
}

// after looks once d has passed, and reports whether the rotation is still unfinished.
func (b *bench) after(d time.Duration) bool {
	b.now.Step(d)
	b.Sync(klog.NewContext(b.t.Context(), klog.Logger{}))
	return b.stored.Current != nil
}

func (b *bench) rewrite() {
	b.Rewritten(Proof{demand.Order{SourceHash: "source", Drained: true}, b.now.Now(), 42})
}

func TestAKMSRotationOutwaitsTheOtherServers(t *testing.T) {
	b := newBench(t, ledger.Rotation{Member: "cp2", From: map[string]string{"kms-v2/vault": "v1"}})
	b.rewrite()
	fx.Equal(t, "unfinished with the old key ID", b.after(0), true)
	fx.Equal(t, "rewrites asked for", b.asks, 0)

	b.keyID = "v2"
	b.after(0)
	b.rewrite()
	fx.Equal(t, "unfinished after the first rewrite", b.after(KeyIDLag-time.Second), true)
	fx.Equal(t, "rewrites asked for", b.asks, 1)
	fx.Equal(t, "unfinished before the second", b.after(time.Second), true)
	fx.Equal(t, "rewrites asked for", b.asks, 2)
	b.rewrite()
	fx.Equal(t, "unfinished after the second", b.after(0), false)
	fx.Equal(t, "revision of the proof", b.stored.Last.ScanRevision, 42)
	fx.Equal(t, "settled key ID", b.stored.Settled["kms-v2/vault"], "v2")
}

func TestStaticKeysAreFinishedWhenTheKMSKeyDoesNotTurn(t *testing.T) {
	b := newBench(t, ledger.Rotation{Member: "cp1", Keys: parse(t, "a").Shape().Keys("secrets"), From: map[string]string{"kms-v2/vault": "v1"}})
	b.after(0)
	fx.Equal(t, "unfinished after the lapse", b.after(time.Hour), true)
	b.after(0)
	b.rewrite()
	fx.Equal(t, "unfinished after the rewrite", b.after(0), false)
	fx.Equal(t, "KMS providers that count as rotated", len(b.stored.Last.From), 0)
}

func TestOnlyItsOwnMachineGivesUpARotation(t *testing.T) {
	keys := parse(t, "b").Shape().Keys("secrets")
	for _, c := range []struct {
		rotation ledger.Rotation
		stays    bool
	}{
		{ledger.Rotation{Member: "cp1", Keys: keys}, false},
		{ledger.Rotation{Member: "cp1", Keys: keys, Output: true}, true},
		{ledger.Rotation{Member: "cp2", Keys: keys}, true},
		{ledger.Rotation{Member: "cp1", From: map[string]string{"kms-v2/vault": "v1"}}, false},
	} {
		b := newBench(t, c.rotation)
		fx.Equal(t, "unfinished at first", b.after(0), true)
		fx.Equal(t, fmt.Sprintf("%+v stays", c.rotation), b.after(time.Hour), c.stays)
		fx.Equal(t, "last rotation", b.stored.Last, nil)
	}
}

func TestARotationThatARestoreBringsBackNeedsANewRewrite(t *testing.T) {
	b := newBench(t, ledger.Rotation{Member: "cp1", Keys: parse(t, "a").Shape().Keys("secrets")})
	b.after(0)
	backup := b.stored
	b.rewrite()
	fx.Equal(t, "unfinished after the rewrite", b.after(0), false)
	b.after(0)

	b.stored = backup
	b.Outdate()
	fx.Equal(t, "unfinished after the restore", b.after(time.Minute), true)
	fx.Equal(t, "rewrites asked for", b.asks, 2)
	b.rewrite()
	fx.Equal(t, "unfinished after another rewrite", b.after(0), false)
}
