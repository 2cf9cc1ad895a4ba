package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func servers(e *testenv.Etcd) string { return strings.Join(e.Endpoints, ",") }

// stop ends the daemon, and gives it other flags for its next start.
func stop(m *rig.Machine, flags ...string) {
	m.Daemon.Stop()
	m.Flags = append(flags, "--drain=2s")
}

// timesOut checks that wait never says yes, and comes to say why not.
func timesOut(t *testing.T, m *rig.Machine, goal, says string) {
	m.Await("wait to say "+says, func(status.Status) bool {
		stdout, stderr, exit := m.Keyturn("wait", "--for="+goal, "--timeout=2s")
		if exit == 0 {
			t.Fatalf("wait says yes: %s", stdout)
		}
		return strings.Contains(stderr, says)
	})
}

func TestAnotherEtcdProvesNothing(t *testing.T) {
	t.Parallel()
	events := testenv.StartEtcd(t, testenv.EtcdOptions{})
	override := "--etcd-servers-overrides=/events#" + servers(events)
	withEvents := func(keys ...string) string {
		return aescbc(keys...) + fx.Block("events", fx.Static("aescbc", keys...))
	}
	m := running(t, testenv.APIServerOptions{Flags: []string{override}}, withEvents("a"), override)
	m.API.MustDo("POST", "/api/v1/namespaces/default/events", `{"metadata":{"name":"e"},"involvedObject":{"namespace":"default"}}`)
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	m.AwaitCondition(status.Verified, status.True)

	t.Log("the daemon lacks the override")
	stop(m, m.API.Flags()...)
	m.Deliver(withEvents("b"))
	m.StartDaemon()
	m.AwaitReason(status.Waiting, status.EtcdOverrideMissing)
	fx.Equal(t, "published keys", m.PublishedKeys("events"), "aescbc/a aescbc/b")
	fx.Contains(t, m.Expect(1, "rewrite"), "--etcd-servers-overrides")

	t.Log("the daemon is given the events' etcd")
	stop(m, append(events.Flags(), "--kubeconfig="+m.API.Kubeconfig)...)
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Waiting, status.EtcdElsewhere).Message, servers(events))
	fx.Contains(t, m.Expect(1, "status", "--check"), "EtcdElsewhere")

	t.Log("that stands while the server is down, and through a restart of the daemon")
	m.API.Kill()
	m.Daemon.Stop()
	m.StartDaemon()
	fx.Equal(t, "reason", m.AwaitCondition(status.Verified, status.False).Reason, string(status.EtcdElsewhere))
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/a aescbc/b")
}

func TestEtcdIsMovedUnderTheDaemon(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	old := m.API.Etcd
	m.Flags = []string{"--apiserver-manifest", m.WriteManifest(), "--kubeconfig", m.API.Kubeconfig, "--drain=2s"}
	m.Seed(aescbc("b", "a"))
	m.API.Start()
	m.StartDaemon()
	m.AwaitCondition(status.Verified, status.True)

	moved, snapshot := testenv.StartEtcd(t, testenv.EtcdOptions{}), filepath.Join(t.TempDir(), "snapshot.db")
	m.API.Kill()
	old.Snapshot(snapshot)
	moved.Restore(snapshot)
	m.API.SetFlag("--etcd-servers", servers(moved))
	manifest := m.WriteManifest()
	m.API.Start()
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	m.Deliver(aescbc("a"))
	fx.Contains(t, m.AwaitReason(status.Waiting, status.EtcdElsewhere).Message, servers(moved))

	t.Log("with no manifest, the Lease in the old etcd stands still")
	stop(m, append(old.Flags(), "--kubeconfig="+m.API.Kubeconfig)...)
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Waiting, status.EtcdElsewhere).Message, "does not renew its Lease")
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/b aescbc/a")

	t.Log("the hinted restart mends it, even with the manifest moved away")
	stop(m, "--apiserver-manifest", manifest, "--kubeconfig", m.API.Kubeconfig, "--auto-rewrite")
	m.StartDaemon()
	m.Daemon.Stop()
	fx.Must(t, os.Remove(manifest))
	m.StartDaemon()
	converge(nil, m)
	readable(t, m, "s", "one")
}

func TestAServerOnAnotherFileIsNotLive(t *testing.T) {
	t.Parallel()
	for _, version := range []string{testenv.Kubernetes(), "1.29"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Version: version})
			m.API.SetFlag("--encryption-provider-config", m.Source)
			m.Flags = append(m.Flags, "--apiserver-manifest", m.WriteManifest())
			m.Seed(aescbc("a", "old"))
			m.API.Start()
			m.StartDaemon()
			s := m.AwaitReason(status.Waiting, status.APIServerElsewhere)
			fx.Contains(t, s.Message, m.Source)
			fx.Equal(t, "evidence", s.LiveEvidence, "")
			m.Deliver(aescbc("a"))
			m.AwaitReason(status.Waiting, status.APIServerElsewhere)
			fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/a aescbc/old")

			m.API.SetFlag("--encryption-provider-config", m.Published)
			m.WriteManifest()
			m.Await("the manifest to be read again", func(s status.Status) bool { return !strings.Contains(s.Message, m.Source) })
			m.API.Restart()
			converge(nil, m)
			m.AwaitCondition(status.Verified, status.True)
		})
	}
}

func TestAHashThatWasNeverPublishedIsNotLive(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("a"))
	m.Expect(0, "wait", "--for=live")

	t.Log("wait looks afresh")
	m.API.SetFlag("--encryption-provider-config", testenv.WriteFile(t, "other.yaml", aescbc("a", "other")))
	m.API.Restart()
	timesOut(t, m, "live", "has not seen")

	t.Log("nor is a file that was published once")
	m.API.SetFlag("--encryption-provider-config", m.Published)
	m.API.Restart()
	m.Deliver(aescbc("a", "c"))
	converge(nil, m)
	m.API.SetFlag("--encryption-provider-config", testenv.WriteFile(t, "first.yaml", aescbc("a")))
	m.API.Restart()
	timesOut(t, m, "rewritten", "has not seen")
	m.AwaitCondition(status.Verified, status.False)

	t.Log("a server that loads the source first is not live once that is published")
	m.Daemon.Stop()
	source := m.Deliver(aescbc("a", "c", "b"))
	m.API.SetFlag("--encryption-provider-config", m.Source)
	m.API.Restart()
	m.StartDaemon()
	m.Await("the reader to be added", func(s status.Status) bool { return s.PublishedHash == source && s.Reason != status.Publishing })
	m.Daemon.Stop()
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Waiting, status.APIServerElsewhere).Message, "reads the source itself")

	m.API.SetFlag("--encryption-provider-config", m.Published)
	m.API.Restart()
	m.AwaitInSync()
}

func TestAnOldStateDirectoryCountsAsNone(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("a"))
	backup := filepath.Join(t.TempDir(), "state")
	m.Daemon.Stop()
	fx.Must(t, os.Remove(filepath.Join(m.StateDir, "control.sock")))
	fx.Must(t, os.CopyFS(backup, os.DirFS(m.StateDir)))
	m.StartDaemon()
	m.Deliver(aescbc("b", "a"))
	converge(nil, m)
	fx.Must(t, m.API.PutSecret("default", "s", "one"))

	m.Daemon.Stop()
	m.API.Kill()
	fx.Must(t, errors.Join(os.RemoveAll(m.StateDir), os.Rename(backup, m.StateDir), os.Remove(m.Published)))
	m.Deliver(aescbc("a"))
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Refused, status.KeyMissing).Message, "aescbc/b")
	fx.Equal(t, "published file", m.PublishedText(), "")
	m.Deliver(aescbc("b", "a"))
	m.Expect(0, "wait", "--for=published")

	t.Log("so does that of a member which was removed, while the others moved on")
	m.Daemon.Stop()
	m.API.Etcd.Put("/keyturn/ledger/registry", []byte(`{"version":1,"members":{},"removed":{"cp1":1000}}`))
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", aescbc("c")), Count: 1, Size: 1})
	fx.Must(t, os.Remove(m.Published))
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Refused, status.KeyMissing).Message, "under aescbc/c")
	fx.Equal(t, "published file", m.PublishedText(), "")
}

func TestSomeoneElsesFileGainsNoRights(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("a"), "--auto-rewrite")
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	plaintext := fx.File(fx.Identity, fx.Static("aescbc", "a"))
	m.Deliver(plaintext)
	m.AwaitReason(status.Waiting, status.ApprovalNeeded)
	m.Seed(plaintext)
	m.API.Restart()
	m.Await("the server to load it", func(s status.Status) bool { return s.LiveHash == s.SourceHash })
	m.AwaitCondition(status.Verified, status.False)
	fx.Contains(t, m.Expect(1, "rewrite"), "unencrypted")
	timesOut(t, m, "rewritten", "--allow=plaintext")
	storedAs(t, m, "s", "k8s:enc:aescbc:v1:a:")

	m.Expect(0, "approve", m.SourceHash(), "--allow=plaintext")
	m.Expect(0, "wait", "--for=rewritten")
	storedAs(t, m, "s", "k8s\x00")
}

func TestAcceptingLostObjectsIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", fx.File(fx.Identity)), Count: 20, Size: 1})
	m.API.Etcd.Put("/registry/secrets/other/lost", []byte("k8s:enc:aescbc:v1:gone:0123456789abcdef0123456789abcdef"))
	m.Deliver(aescbc("a"))
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Refused, status.KeyMissing).Hint, "--allow=unreadable")
	for range 2 {
		m.Expect(0, "approve", m.SourceHash(), "--allow=unreadable")
		fx.Contains(t, m.AwaitReason(status.Waiting, status.KeyInUse).Message, "20 objects (secrets) under identity")
	}
	m.AwaitCondition(status.Readable, status.False)
	if text := m.Expect(1, "status", "--check"); !strings.HasPrefix(text, "Not Readable") {
		t.Errorf("status does not lead with the worst:\n%s", text)
	}
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/a identity")
	fx.Contains(t, m.Expect(0, "approve", m.SourceHash(), "--allow=drop-key"), "20 objects (secrets) under identity")
}

func TestAPagedListOutlastsTheRewrite(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{Version: "1.29"}, aescbc("new", "old"))
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", aescbc("old")), Count: 4, Size: 1})
	m.Daemon.Stop()
	m.Flags = append(m.Flags, "--drain=1h")
	m.Deliver(aescbc("new"))
	m.StartDaemon()
	m.AwaitReason(status.Waiting, status.KeyInUse)
	var page struct{ Metadata struct{ Continue string } }
	fx.Must(t, json.Unmarshal(m.API.MustDo("GET", "/api/v1/secrets?limit=1", ""), &page))

	m.Expect(0, "rewrite")
	fx.Contains(t, m.AwaitReason(status.Converging, status.Draining).Message, "lists that began")
	m.API.Restart()
	m.API.MustDo("GET", "/api/v1/secrets?limit=1&continue="+page.Metadata.Continue, "")
}

func TestARestoredFileKeepsItsOwnerAndMode(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	m.Seed(aescbc("a"))
	group := os.Getegid()
	if os.Geteuid() == 0 {
		group = 1234
	}
	fx.Must(t, errors.Join(os.Chown(m.Published, -1, group), os.Chmod(m.Published, 0o640)))
	m.StartDaemon()
	m.Daemon.Stop()
	fx.Must(t, os.Remove(m.Published))
	m.StartDaemon()
	info, err := os.Stat(m.Published)
	fx.Must(t, err)
	fx.Equal(t, "mode", info.Mode().Perm(), 0o640)
	fx.Equal(t, "group", int(info.Sys().(*syscall.Stat_t).Gid), group)
}

// None of these can show all that a premise asks, and none may be held up.
func TestUnusualClustersGoOn(t *testing.T) {
	t.Parallel()
	leases := fx.Block("leases.coordination.k8s.io", fx.Static("aescbc", "leases"))
	for name, c := range map[string]struct {
		opts  testenv.APIServerOptions
		extra string
	}{
		"no Lease":                     {opts: testenv.APIServerOptions{Flags: []string{"--feature-gates=APIServerIdentity=false,UnknownVersionInteroperabilityProxy=false"}}},
		"encrypted Leases, no reloads": {opts: testenv.APIServerOptions{NoAutoReload: true}, extra: leases},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := running(t, c.opts, aescbc("a", "unused")+c.extra)
			m.Deliver(aescbc("b", "a", "unused") + c.extra)
			converge(nil, m)
			m.AwaitCondition(status.Verified, status.True)
			m.API.Kill()
			m.Deliver(aescbc("b", "a") + c.extra)
			m.Expect(0, "wait", "--for=published")
		})
	}
}
