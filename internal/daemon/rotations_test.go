package daemon

import (
	"context"
	"fmt"
	"testing"
	"time"

	"k8s.io/klog/v2"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// bench is a finisher with a record in memory, on a machine named cp1 of two.
type bench struct {
	finisher
	t      *testing.T
	now    *testingclock.FakeClock
	stored ledger.Rotations
	gate   gate.Snapshot
	keyID  string
	asks   int
}

func (b *bench) LoadRotations(context.Context) (ledger.Rotations, error) { return b.stored, nil }

func (b *bench) SwapRotations(_ context.Context, r *ledger.Rotations) error {
	b.stored = *r
	return nil
}

func newBench(t *testing.T, current ledger.Rotation) *bench {
	b := &bench{t: t, now: testingclock.NewFakeClock(time.Now()), stored: ledger.Rotations{Current: &current}, keyID: "v1"}
	b.gate.Member, b.gate.Source, b.gate.SourceHash, b.gate.Survey = "cp1", parse(t, "a"), "source", &survey.Survey{}
	b.gate.Ledger = &ledger.Ledger{Members: map[string]ledger.Member{"cp1": {}, "cp2": {}}}
	b.clock, b.store, b.wake = b.now, b, newSignal()
	b.snapshot = func() *gate.Snapshot { return &b.gate }
	b.keyIDs = func() map[string]string { return map[string]string{"kms-v2/vault": b.keyID} }
	b.wasPublished, b.rewriteFor, b.askRewrite = func(*ledger.Rotation) bool { return false }, func() string { return "" }, func(string) { b.asks++ }
	return b
}

// after looks once d has passed, and reports whether the rotation is still unfinished.
func (b *bench) after(d time.Duration) bool {
	b.now.Step(d)
	fx.Must(b.t, b.look(klog.NewContext(b.t.Context(), klog.Logger{})))
	return b.stored.Current != nil
}

func (b *bench) rewrite() {
	b.proof.Store(&proof{gate.RewriteOrder{SourceHash: "source", Drained: true}, b.now.Now(), 42})
}

func TestAKMSRotationOutwaitsTheOtherServers(t *testing.T) {
	b := newBench(t, ledger.Rotation{Member: "cp2", From: map[string]string{"kms-v2/vault": "v1"}})
	b.rewrite()
	fx.Equal(t, "unfinished with the old key ID", b.after(0), true)
	fx.Equal(t, "rewrites asked for", b.asks, 0)

	b.keyID = "v2"
	b.after(0)
	b.rewrite()
	fx.Equal(t, "unfinished after the first rewrite", b.after(keyIDLag-time.Second), true)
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
	b.reload()
	fx.Equal(t, "unfinished after the restore", b.after(time.Minute), true)
	fx.Equal(t, "rewrites asked for", b.asks, 2)
	b.rewrite()
	fx.Equal(t, "unfinished after another rewrite", b.after(0), false)
}
