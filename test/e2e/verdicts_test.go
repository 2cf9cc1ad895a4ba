package e2e

import (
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

func TestConditionsAndVerdicts(t *testing.T) {
	t.Parallel()
	readsAll := fx.File(fx.Static("aescbc", "a", "old"), fx.Identity)
	m := running(t, testenv.APIServerOptions{}, readsAll+fx.Block("configmaps", fx.Identity))
	for i, source := range []string{fx.File(fx.Identity), aescbc("old")} {
		m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", source), First: 3 * i, Count: 3, Size: 1})
	}
	m.Daemon.Signal(syscall.SIGHUP)

	t.Log("plaintext and stale objects at rest")
	fx.Contains(t, m.AwaitCondition(status.Encrypted, status.False).Message, "3 objects (secrets)")
	fx.Contains(t, m.AwaitCondition(status.Rewritten, status.False).Message, "3 objects (secrets) under aescbc/old")
	fx.Contains(t, m.Expect(1, "status", "--check"), "Not Encrypted", "InSync", "warning: not under the write key")
	fx.Contains(t, get(t, m, "/metrics", 200), `keyturn_condition{status="False",type="Encrypted"} 1`)

	t.Log("the daemon's own verdict on a file")
	for _, c := range []struct {
		exit         int
		source, says string
	}{
		{0, aescbc("new"), "3. retire"},
		{1, regenerated(readsAll, "old"), "different secret"},
		{1, fx.File(fx.Identity, fx.Static("aescbc", "a", "old")), "unencrypted"},
		{1, aescbc("prod", "prod:2"), "prod"},
		{1, "{", "line 1"},
	} {
		fx.Contains(t, m.Expect(c.exit, "check", "--as-source", testenv.WriteFile(t, "next.yaml", c.source)), c.says)
	}

	m.AwaitCondition(status.Verified, status.True)
	m.Expect(0, "rewrite")
	m.AwaitCondition(status.Rewritten, status.True)
	fx.Equal(t, "reason", m.AwaitCondition(status.Encrypted, status.False).Reason, "OldValuesRemain")
	m.Expect(0, "scrub", "--apply")
	m.AwaitCondition(status.Encrypted, status.True)
	m.Expect(0, "status", "--check")

	t.Log("check sees the archive")
	m.Deliver(aescbc("a"))
	m.Expect(0, "wait", "--for=published")
	reused := testenv.WriteFile(t, "next.yaml", regenerated(aescbc("a", "old"), "old"))
	fx.Contains(t, m.Expect(1, "check", reused, "--current", m.Published), "an archived key")

	t.Log("rewrite refuses a ledger that has gone backwards, as the daemon does")
	m.Daemon.Stop()
	m.API.Etcd.DeletePrefix("/keyturn/ledger")
	fx.Contains(t, m.Expect(1, append([]string{"rewrite", "--config", m.Source}, m.API.Flags()...)...), "gone backwards")
}

func TestARotationIsTheClusters(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	var both []*rig.Machine
	for _, name := range []string{"cp1", "cp2"} {
		m := rig.NewMachine(t, name).WithAPIServer(testenv.APIServerOptions{Etcd: etcd, Hostname: name})
		m.Seed(aescbc("key1"))
		m.API.Start()
		m.StartDaemon()
		both = append(both, m)
	}
	cp1, cp2 := both[0], both[1]
	fx.Must(t, cp1.API.PutSecret("default", "s", "one"))
	cp1.Expect(0, "wait", "--for=live")
	fx.Contains(t, cp1.Expect(0, "rotate", "--if-older-than=90d"), "Nothing to do")

	t.Log("one that is never delivered can be given up")
	cp1.Expect(0, "rotate", "--output", filepath.Join(t.TempDir(), "lost.yaml"))
	fx.Contains(t, cp2.Expect(1, "rotate"), "cp1 started", "--abandon")
	cp2.Expect(0, "rotate", "--abandon")

	output := filepath.Join(t.TempDir(), "next.yaml")
	cp1.Expect(0, "rotate", "--if-older-than=1ms", "--output", output)
	fx.Contains(t, cp2.Expect(0, "rotate", "--if-older-than=1ms"), "under way")
	timesOut(t, cp2, "rewritten", "has not reached this machine")

	t.Log("templating changes the file, differently on each machine")
	next, err := os.ReadFile(output)
	fx.Must(t, err)
	for _, m := range both {
		m.Deliver("# managed, for " + m.Name + "\n" + string(next))
	}
	converge(nil, both...)
	cp2.Expect(0, "wait", "--for=rewritten")
	storedAs(t, cp1, "s", "k8s:enc:aescbc:v1:key2-")
	fx.Contains(t, get(t, cp2, "/metrics", 200), "keyturn_last_rotation_timestamp_seconds")

	t.Log("a peer whose server is on another file holds a promotion up")
	keys := cp1.PublishedKeys("secrets")
	swapped := strings.Replace(string(next), "resources:\n", "resources:\n"+fx.Block("secrets", fx.Static("secretbox", "other")), 1)
	cp2.API.SetFlag("--encryption-provider-config", cp2.Source)
	stop(cp2, append(cp2.API.Flags(), "--apiserver-manifest", cp2.WriteManifest())...)
	cp2.StartDaemon()
	cp2.AwaitReason(status.Waiting, status.APIServerElsewhere)
	cp1.Deliver(swapped)
	cp2.Deliver(swapped)
	cp1.Await("the peer's trouble", func(s status.Status) bool {
		return s.Reason == status.PeerPending && strings.Contains(s.Message, cp2.Source)
	})

	t.Log("a member that has lost its flags does not take itself to be alone")
	stop(cp1)
	cp1.StartDaemon()
	fx.Contains(t, cp1.AwaitReason(status.Waiting, status.PeersUnseen).Message, "cp2")
	fx.Equal(t, "published keys", cp1.PublishedKeys("secrets"), keys+" secretbox/other")
	cp1.Expect(1, "member", "remove", "cp2")
	cp1.Expect(0, "member", "remove", "cp2", "--force")
	cp1.AwaitInSync()
}
