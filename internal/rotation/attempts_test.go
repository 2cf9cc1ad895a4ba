package rotation

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAttemptsAtOneRotationGrowApart(t *testing.T) {
	b := newBench(t, ledger.Rotation{})
	b.stored.Current = nil
	b.onMachine(t.TempDir(), Policy{Every: 10 * time.Minute})
	published, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", fx.Plugin(t), time.Second))))
	fx.Must(t, err)
	b.cluster.Published, b.cluster.CanTurnKMS = published, true
	now, began := b.now, b.now.Now()
	var minutes []float64
	var outcome error
	b.cfg.Start = func(context.Context, Input, Decision) error {
		minutes = append(minutes, now.Since(began).Minutes())
		return outcome
	}
	until := func(minute time.Duration, want string) {
		t.Helper()
		for minutes = nil; now.Since(began) < minute*time.Minute; now.Step(time.Minute) {
			b.after(0)
		}
		fx.Equal(t, "minutes of the attempts", fmt.Sprint(minutes), want)
	}

	outcome = ErrOvertaken
	until(12, "[10 11]")
	fx.Equal(t, "failure", b.Schedule().Failure, nil)

	outcome = errors.New("the KMS is sealed")
	until(30, "[12 13 15 19 27]")
	fx.Equal(t, "failure", b.Schedule().Failure, outcome)

	// The hook succeeds, and the key ID never changes.
	outcome = nil
	until(200, "[43 75 135 195]")
	fx.Equal(t, "failure", b.Schedule().Failure, errGivenUp)

	b.stored.Last = &ledger.Rotation{Started: now.Now(), Completed: now.Now(), From: map[string]string{"kms-v2/vault": "v0"}}
	b.Outdate()
	until(210, "[]")
	fx.Equal(t, "failure", b.Schedule().Failure, nil)
	until(211, "[210]")
	fx.Equal(t, "times that the ages were saved", b.ages.Revision, 2)
}
