package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// Each of these sources, given to kube-apiserver directly, is an outage.
func TestDestructiveSourcesLoseNothing(t *testing.T) {
	t.Parallel()
	plugin, stranger := fx.Plugin(t), fx.Plugin(t)
	vault := fx.KMS("v2", "vault", plugin, 10*time.Second)
	old, key := fx.Static("secretbox", "old"), fx.Static("aescbc", "key")
	base := fx.File(key, old, vault)

	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	for i, provider := range []string{key, old, vault} {
		m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", fx.File(provider)), First: 3 * i, Count: 3, Size: 1})
	}
	m.Seed(base)
	m.API.Start()
	m.API.MustDo("POST", "/api/v1/namespaces/default/configmaps", `{"metadata":{"name":"plain"}}`)
	m.StartDaemon()
	m.AwaitInSync()
	allReadable := func() {
		t.Helper()
		for i := range 9 {
			readable(t, m, testenv.SecretName(i), "x")
		}
		m.API.MustDo("GET", "/api/v1/namespaces/default/configmaps/plain", "")
	}

	for _, c := range []struct {
		name, source string
		phase        status.Phase
		reason       status.Reason
		says         string
	}{
		{"used key dropped", fx.File(key, vault), status.Waiting, status.KeyInUse, "3 objects (secrets) under secretbox/old"},
		{"old provider left out", fx.File(key, old), status.Waiting, status.KeyInUse, "3 objects (secrets) under kms-v2/vault"},
		{"key regenerated", regenerated(base, "old"), status.Refused, status.KeyNameReused, `"old"`},
		{"secrets removed", fx.Header + fx.Block("configmaps", fx.Identity), status.Waiting, status.ApprovalNeeded, "secrets unencrypted"},
		{"KMS moved", strings.Replace(base, plugin.Endpoint(), stranger.Endpoint(), 1), status.Refused, status.KeyMissing, "kms-v2/vault"},
	} {
		m.Deliver(c.source)
		fx.Contains(t, m.AwaitReason(c.phase, c.reason).Message, c.says)
		fx.Equal(t, "published file after "+c.name, m.PublishedText(), base)
	}
	fx.Contains(t, m.Expect(1, "wait", "--for=published", "--timeout=10m"), "refused")

	// These are taken as far as is safe.
	for _, c := range []struct{ source, resource, keys, says string }{
		{strings.Replace(base, `"old"`, `"renamed"`, 1), "secrets", "aescbc/key secretbox/old kms-v2/vault secretbox/renamed", "secretbox/old"},
		{base + fx.Block("configmaps", key), "configmaps", "aescbc/key identity", "under identity"},
		{base + fx.Block("*.*", key), "namespaces", "aescbc/key identity", "under identity"},
	} {
		m.Deliver(c.source)
		rig.Hurry(nil, []*rig.Machine{m}, func(m *rig.Machine) bool {
			s, _ := m.Status()
			return s.SourceHash == m.SourceHash() && s.Reason == status.KeyInUse && s.LiveEvidence != ""
		})
		fx.Contains(t, m.AwaitReason(status.Waiting, status.KeyInUse).Message, c.says)
		for _, want := range strings.Fields(c.keys) {
			fx.Contains(t, m.PublishedKeys(c.resource), want)
		}
		allReadable()
	}
}

func TestTheDaemonUsesEtcd(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("key1", "unused"), "--scan-interval=1s")
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	metric := func(line string) {
		t.Helper()
		m.Await(line, func(status.Status) bool { return strings.Contains(get(t, m, "/metrics", 200), line) })
	}
	metric(`keyturn_stored_objects{key="aescbc/key1",resource="secrets"} 1`)

	t.Log("a path that belongs to no resource is no evidence")
	m.API.Etcd.Put("/registry/mysteries/x", []byte("k8s:enc:aescbc:v1:unused:0123456789abcdef0123456789abcdef"))
	m.Deliver(aescbc("key1"))
	fx.Contains(t, m.AwaitReason(status.Waiting, status.UnknownPath).Message, "/registry/mysteries/x")

	t.Log("an unused key retires with no approval, and a corrupt object under another does not stop it")
	m.API.Etcd.Put("/registry/secrets/other/corrupt", []byte("k8s:enc:aescbc:v1:key1:0123456789abcdef"))
	m.API.Etcd.DeletePrefix("/registry/mysteries/")
	m.Expect(0, "wait", "--for=published")
	metric(`keyturn_unreadable_objects{key="aescbc/key1",resource="secrets"} 1`)
	m.API.Etcd.DeletePrefix("/registry/secrets/other/")

	t.Log("with etcd down a reader is added, and nothing else happens")
	m.API.Etcd.Kill()
	m.Deliver(aescbc("key2", "key1"))
	m.AwaitReason(status.Waiting, status.EtcdUnavailable)
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/key1 aescbc/key2")
	get(t, m, "/readyz", 200)
	m.API.Etcd.Start()
	m.Expect(0, "wait", "--for=published")
}

func TestAFirstPublishIsProved(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", aescbc("key1")), Count: 5, Size: 1})
	m.Deliver(aescbc("key2"))
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Refused, status.KeyMissing).Message, "5 objects (secrets) under aescbc/key1")
	m.Deliver(regenerated(aescbc("key1"), "key1"))
	fx.Contains(t, m.AwaitReason(status.Refused, status.KeyMissing).Message, "do not decrypt 5 objects")
	fx.Equal(t, "published file", m.PublishedText(), "")
	get(t, m, "/livez", 200)
	get(t, m, "/readyz", 500)

	m.Deliver(aescbc("key2", "key1"))
	m.Expect(0, "wait", "--for=published")

	t.Log("an empty prefix beside a ledger is a wrong flag")
	wrong := rig.NewMachine(t, "cp2")
	wrong.Flags = append(m.API.Flags(), "--etcd-prefix=/regsitry")
	wrong.Deliver(aescbc("key3"))
	wrong.StartDaemon()
	fx.Contains(t, wrong.AwaitReason(status.Waiting, status.NoEvidence).Hint, "--etcd-prefix")
	if _, err := os.Stat(wrong.Published); err == nil {
		t.Fatal("published on the word of an empty prefix")
	}
}

func TestAnApprovalForTheFirstPublishRetiresNothing(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", fx.File(fx.Identity)), Count: 5, Size: 1})
	m.API.Etcd.Put("/registry/secrets/other/lost", []byte("k8s:enc:aescbc:v1:lost:0123456789abcdef"))
	m.Deliver(aescbc("key1"))
	m.StartDaemon()
	m.AwaitReason(status.Refused, status.KeyMissing)
	m.Expect(0, "approve", m.SourceHash(), "--allow=drop-key")
	fx.Contains(t, m.AwaitReason(status.Waiting, status.KeyInUse).Message, "5 objects (secrets) under identity")
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/key1 identity")
}
