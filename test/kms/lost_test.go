package kms

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestMinimumVersionIsRaisedEarly(t *testing.T) {
	t.Parallel()
	plugin := fx.Plugin(t)
	source := fx.File(vault(plugin))
	m := running(t, testenv.APIServerOptions{}, source, often)
	stopProbes := probeReadiness(t, m)
	command := func(exit int, args ...string) string {
		t.Helper()
		return m.Expect(exit, append(args, m.API.Etcd.Flags()...)...)
	}

	plugin.SetKeyID("key-2")
	serves(t, m, "/metrics", http.StatusOK, fmt.Sprintf(`keyturn_stored_objects{key="kms-v2/vault",resource="secrets"} %d`, secrets))
	scan := command(0, "scan", "--config", m.Published)
	fx.Contains(t, scan, "old key ID")
	fx.Equal(t, "a stale key ID is called the write key", strings.Contains(scan, "write key"), false)

	plugin.SetMinKeyID("key-2")
	fx.Contains(t, m.AwaitCondition(status.Readable, status.False).Message, rescue, "kms-v2/vault no longer decrypts 20 stored objects (key ID key-1)")
	serves(t, m, "/healthz/kms-v2/vault", http.StatusInternalServerError, rescue)
	serves(t, m, "/metrics", http.StatusOK, "keyturn_kms_lost_objects 20")
	serves(t, m, "/readyz", http.StatusOK, "ok")
	scan = command(1, "scan", "--config", m.Published)
	fx.Contains(t, scan, rescue)
	fx.Equal(t, "times that the plugin's answer is shown", strings.Count(scan, "older than the minimum"), 1)
	fx.Contains(t, command(1, "check", m.Published, "--current", m.Published), rescue)
	fx.Contains(t, m.Expect(1, "preflight", "--dry-run"), rescue)

	// The second is the natural thing to try, and leaves the rewrite with no live write key to go to.
	for _, edit := range []string{fx.File(vault(plugin), fx.Static("aescbc", "new")), fx.File(fx.Static("aescbc", "new"), vault(plugin))} {
		m.Deliver(edit)
		fx.Contains(t, m.AwaitReason(status.Waiting, status.KMSUnhealthy).Message, "nothing is published", rescue)
		fx.Equal(t, "published file", m.PublishedText(), source)
	}

	m.Expect(0, "rewrite")
	_ = stopProbes()
	rig.Hurry(nil, []*rig.Machine{m}, rig.InSync)
	serves(t, m, "/healthz", http.StatusOK, "ok")
	allReadable(t, m)
	m.AwaitCondition(status.Readable, status.True)
}

func TestByDefaultTheDaemonRescuesFromAPluginThatIsPinnedToAnotherVersion(t *testing.T) {
	t.Parallel()
	cfg := &kmstest.Config{Key: []byte("key"), PinnedVersion: true}
	plugin := plug(t, cfg)
	// No probe falls within the test: the restart alone has to set it off.
	m := rig.NewMachine(t, "cp1")
	m.Unasked, m.Flags = true, []string{"--kms-probe-interval=1h"}
	started(t, m.WithAPIServer(testenv.APIServerOptions{}), fx.File(vault(plugin)))
	stopProbes := probeReadiness(t, m)

	plugin.Stop()
	serves(t, m, "/healthz/kms-v2/vault", http.StatusInternalServerError, "cannot reach")
	m.Deliver("a source that is broken does not stand in the way")
	cfg.KeyID = "key-2"
	plug(t, cfg)
	serves(t, m, "/metrics", http.StatusOK, fmt.Sprint("keyturn_rewritten_objects_total ", secrets))
	serves(t, m, "/healthz", http.StatusOK, "ok")

	_ = stopProbes()
	m.API.Restart()
	allReadable(t, m)
}

func TestKeyIsLostBehindAFixedKeyID(t *testing.T) {
	t.Parallel()
	cfg := &kmstest.Config{Key: []byte("key"), FixedKeyID: true, UnhealthyAfterDenial: 2 * time.Second}
	plugin := plug(t, cfg)
	source := fx.File(vault(plugin))
	m := running(t, testenv.APIServerOptions{}, source, "--kms-probe-interval=1h")
	lose := func() {
		plugin.SetKeyID("turned")
		plugin.SetMinKeyID("turned")
	}

	// Nothing shows yet, and the edit comes first.
	lose()
	hash := m.Deliver(fx.File(vault(plugin), fx.Static("aescbc", "new")))
	s := m.AwaitReason(status.Waiting, status.KMSUnhealthy)
	fx.Contains(t, s.Message, "do not restart the API server", "kubectl get")
	fx.Contains(t, s.Hint, "--allow=unhealthy-kms")
	fx.Equal(t, "published file", m.PublishedText(), source)
	allReadable(t, m)

	// The key comes back, which no event tells of.
	m.Deliver(source)
	plugin.SetMinKeyID("")
	m.Daemon.Signal(syscall.SIGHUP)
	serves(t, m, "/healthz", http.StatusOK, "ok")
	stopsWarning(m, "no longer decrypts")

	lose()
	m.Deliver(fx.File(vault(plugin), fx.Static("aescbc", "new")))
	m.AwaitReason(status.Waiting, status.KMSUnhealthy)
	m.Expect(0, "approve", hash, "--allow=unhealthy-kms")
	m.Await("the approved file", func(s status.Status) bool { return s.PublishedHash == hash })
}
