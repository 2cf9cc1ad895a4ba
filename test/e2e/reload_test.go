package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// With no cluster flags, a good edit reaches the API server through its own
// poll, and no bad one does.
func TestGoodEditsReachTheAPIServer(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.Flags = nil
	m.Deliver(aescbc("key1"))
	m.StartDaemon()
	m.AwaitInSync()
	m.API.Start()
	fx.Must(t, m.API.PutSecret("default", "before", "one"))
	storedAs(t, m, "before", "k8s:enc:aescbc:v1:key1:")

	good := aescbc("key2", "key1")
	m.Deliver(good)
	m.Expect(0, "wait", "--for=published")
	testenv.Eventually(t, func() error {
		time.Sleep(time.Second)
		fx.Must(t, m.API.PutSecret("default", "after", time.Now().String()))
		return hasPrefix(m.API.Etcd.Get("/registry/secrets/default/after"), "k8s:enc:aescbc:v1:key2:")
	})

	dead := fx.Plugin(t)
	dead.Stop()
	for _, bad := range []struct {
		name, source string
		phase        status.Phase
		reason       status.Reason
		says         string
	}{
		{"typo", strings.Replace(good, "providers:", "provider:", 1), status.Refused, status.SourceInvalid, "line 5"},
		{"reused name", regenerated(good, "key1"), status.Refused, status.KeyNameReused, `"key1"`},
		{"dead KMS", fx.File(fx.KMS("v2", "vault", dead, time.Second), fx.Static("aescbc", "key2", "key1")), status.Waiting, status.KMSUnhealthy, "kms-v2/vault"},
		{"cut inside a key", good[:strings.Index(good, fx.Secret("key2"))+32], status.Refused, status.SourceInvalid, "ends"},
		{"cut after a key", aescbc("key2"), status.Waiting, status.ApprovalNeeded, "aescbc/key1"},
	} {
		m.Deliver(bad.source)
		fx.Contains(t, m.AwaitReason(bad.phase, bad.reason).Message, bad.says)
		fx.Equal(t, "published file after "+bad.name, m.PublishedText(), good)
		get(t, m, "/readyz", 200)
		get(t, m, "/healthz", 200)
	}
	m.API.Restart()
	readable(t, m, "before", "one")
}

// An API server before 1.34 names no file, so a reload or a restart has to do.
func TestConfirmationWithoutAHash(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{Version: "1.29"}, aescbc("key1"))
	fx.Equal(t, "evidence", m.AwaitInSync().LiveEvidence, status.ByRestart)
	fx.Must(t, m.API.PutSecret("default", "s", "one"))

	first := m.Deliver(aescbc("key2", "key1"))
	m.AwaitReason(status.Converging, status.NotLive)
	second := m.Deliver(aescbc("key2", "key1", "key3"))
	fx.Equal(t, "published while the first is unconfirmed", m.AwaitReason(status.Converging, status.NotLive).PublishedHash, first)

	s := m.Await("the server's own poll", func(s status.Status) bool { return s.PublishedHash == second })
	fx.Equal(t, "live after the poll", s.LiveHash, first)
	time.Sleep(2 * time.Second) // the server gives its start time up to a second early
	m.API.Restart()
	fx.Contains(t, m.Expect(0, "wait", "--for=live"), "is live")
	fx.Contains(t, m.Expect(0, "status"), "weaker evidence: restart")
	readable(t, m, "s", "one")
}

// The server lacks a feature gate that the daemon has.
func TestARejectedFileIsReported(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("key1"), "--feature-gates=KMSv1=true")
	good := m.AwaitInSync().LiveHash
	m.Deliver(fx.File(fx.Static("aescbc", "key1"), fx.KMS("v1", "legacy", fx.Plugin(t), time.Second)))
	s := m.AwaitReason(status.Waiting, status.APIServerRejects)
	fx.Equal(t, "live hash", s.LiveHash, good)
	fx.Contains(t, get(t, m, "/metrics", 200), "keyturn_publish_unconfirmed 1")
	fx.Contains(t, m.Expect(1, "wait", "--for=live", "--timeout=2s"), "timed out", "rejects", "feature gate")

	// The old bytes come back as a marked copy first, or their hash would prove nothing.
	m.Deliver(aescbc("key1"))
	m.Await("the marked copy", func(status.Status) bool { return m.PublishedKeys("secrets") == "aescbc/key1" })
	if m.PublishedText() == aescbc("key1") {
		t.Fatal("published bytes that the server may still be running")
	}
	converge(nil, m)
	fx.Equal(t, "published file", m.PublishedText(), aescbc("key1"))
}

func TestAServerThatNeverReloadsIsReported(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{NoAutoReload: true}, aescbc("key1"))
	m.Deliver(aescbc("key1", "key2"))
	fx.Contains(t, m.AwaitReason(status.Waiting, status.ReloadOverdue).Hint, "automatic-reload")
	m.API.Restart()
	fx.Equal(t, "evidence", m.AwaitInSync().LiveEvidence, status.ByHash)
}
