//go:build soak

package untidy

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// The package is upgraded before the daemon restarts, so for a while the new
// commands talk to the released daemon.
func TestCommandsWithTheReleasedDaemon(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	m.Binary = rig.Released(t)
	m.Seed(fx.File(fx.Static("aescbc", "old")))
	m.StartDaemon()
	hash := m.Deliver(fx.File(fx.Static("aescbc", "new", "old")))
	for _, args := range [][]string{
		{"wait", "--for=published"},
		{"status"},
		{"approve", hash, "--allow=plaintext"},
		{"check", "--as-source", m.Source},
	} {
		stdout, stderr, exit := testenv.Run(t, append(args, "--state-dir", m.StateDir)...)
		fx.Equal(t, args[0]+":\n"+stdout+stderr, exit, 0)
	}
}
