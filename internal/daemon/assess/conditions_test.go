package assess

import (
	"slices"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestNoEditIsAdvisedWhileTheFirstKeyIsStaged(t *testing.T) {
	parse := func(providers ...string) *config.File {
		f, err := config.Parse([]byte(fx.File(providers...)))
		fx.Must(t, err)
		return f
	}
	key := fx.Static("secretbox", "key1")
	staged := parse(fx.Identity, key)
	for source, hint := range map[*config.File]string{parse(key, fx.Identity): "needs no edit", staged: "a key before identity"} {
		s := Snapshot{Snapshot: &gate.Snapshot{}}
		s.Source, s.Published = source, staged
		conditions := s.facts().Conditions()
		i := slices.IndexFunc(conditions, func(c status.Condition) bool { return c.Type == status.Encrypted })
		fx.Contains(t, conditions[i].Hint, hint)
	}
}

func TestARotationIsStuckAfter24Hours(t *testing.T) {
	now := time.Now()
	for age, want := range map[time.Duration]string{24 * time.Hour: "NothingWaits", 24*time.Hour + time.Second: "RotationStuck"} {
		s := Snapshot{Snapshot: &gate.Snapshot{At: now}, Rotation: &status.Rotation{Member: "cp1", Started: now.Add(-age), Delivered: true}}
		fx.Equal(t, "the reason after "+age.String(), s.unblocked(status.Converging.Because(status.Rewriting, "moving")).Reason, want)
	}
}
