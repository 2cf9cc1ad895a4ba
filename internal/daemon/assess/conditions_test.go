package assess

import (
	"slices"
	"testing"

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
