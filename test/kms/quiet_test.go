//go:build soak

package kms

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

// An old server that cannot reach a plugin is silent for its poll and three
// timeouts, which is longer than the quiet that would confirm the file.
func TestOldServerRejectsASlowReaderLate(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Version: "1.29"})
	m.Seed(fx.File(fx.Static("aescbc", "old")))
	m.API.Start()
	m.StartDaemon()

	cfg := &kmstest.Config{}
	hash := m.Deliver(fx.File(fx.Static("aescbc", "old"), fx.KMS("v2", "slow", plug(t, cfg), time.Minute)))
	m.Await("the publish", func(s status.Status) bool { return s.PublishedHash == hash })
	// Keyturn keeps its connection, and the server will find no socket.
	fx.Must(t, os.Rename(cfg.Socket, filepath.Join(testenv.SocketDir(t), "moved")))

	for deadline := time.Now().Add(6 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		s, err := m.Status()
		fx.Must(t, err)
		fx.Equal(t, "evidence that the file is live", s.LiveEvidence, "")
		if s.Reason == status.APIServerRejects {
			return
		}
	}
	t.Fatal("the rejection was not reported")
}
