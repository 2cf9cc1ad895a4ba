package rotate_test

import (
	"fmt"
	"testing"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/rotation/rotate"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// standalone starts a daemon with no cluster, and returns options to rotate its key.
func standalone(t *testing.T) (*rig.Machine, control.Daemon, rotate.Options) {
	m := rig.NewMachine(t, "cp1")
	m.Deliver(fx.File(fx.Static("aescbc", "key1")))
	m.StartDaemon()
	m.AwaitInSync()
	return m, control.NewClient(m.StateDir), rotate.Options{StateDir: m.StateDir, Keep: 1}
}

func TestARotationNeedsNoCommand(t *testing.T) {
	m, daemon, opts := standalone(t)
	before := m.SourceHash()
	r, err := rotate.Prepare(t.Context(), daemon, opts)
	fx.Must(t, err)
	fx.Equal(t, "source after preparing", m.SourceHash(), before)
	fx.Equal(t, "steps", fmt.Sprint(r.Steps), fmt.Sprintf("[{promote write %s (secrets) false}]", r.NewKeys[0]))

	fx.Must(t, r.Start(t.Context()))
	fx.Must(t, r.Follow(t.Context(), func(status.Status, error) {}))
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), r.NewKeys[0]+" aescbc/key1")
}

func TestASourceThatChangedIsLeftAlone(t *testing.T) {
	m, daemon, opts := standalone(t)
	r, err := rotate.Prepare(t.Context(), daemon, opts)
	fx.Must(t, err)
	delivered := m.Deliver(fx.File(fx.Static("aescbc", "key1", "other")))
	fx.Contains(t, fmt.Sprint(r.Start(t.Context())), "has just changed")
	fx.Equal(t, "source", m.SourceHash(), delivered)
}
