package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// allUnder checks, by a scan of its own, that every Secret decrypts and is under one key.
func allUnder(t *testing.T, m *rig.Machine, key string) {
	t.Helper()
	stdout, stderr, exit := m.Keyturn("scan", "--resource=secrets", "-o", "json")
	fx.Equal(t, "scan's exit status, with "+stderr, exit, 0)
	var result scan.Result
	fx.Must(t, json.Unmarshal([]byte(stdout), &result))
	used := slices.DeleteFunc(result.Usage, func(u scan.Usage) bool { return u.Objects == 0 })
	if len(used) != 1 || used[0].Key.String() != key {
		t.Fatalf("want every Secret under %s, got %s", key, stdout)
	}
}

// The operator writes only end states, and a client sees nothing of the way between them.
func TestEndStatesAreReached(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	m.Flags = []string{"--auto-rewrite"}
	m.WithAPIServer(testenv.APIServerOptions{})
	encrypting := m.API.Args
	m.API.Args = slices.DeleteFunc(slices.Clone(encrypting), func(arg string) bool { return strings.HasPrefix(arg, "--encryption-provider-config") })
	m.API.Start()
	fx.Must(t, m.API.PutSecret("default", "first", "one"))
	storedAs(t, m, "first", "k8s\x00")
	traffic := rig.StartTraffic(t, m.API)

	m.Deliver(aescbc("key1"))
	m.StartDaemon()
	m.AwaitReason(status.Waiting, status.APIServerElsewhere)
	fx.Equal(t, "first published keys", m.PublishedKeys("secrets"), "aescbc/key1 identity")
	m.API.Args = encrypting
	converge(traffic, m)
	allUnder(t, m, "aescbc/key1")

	for _, end := range []struct{ source, key string }{
		{aescbc("key2"), "aescbc/key2"},
		{fx.File(fx.KMS("v2", "vault", fx.Plugin(t), 10*time.Second)), "kms-v2/vault"},
		{fx.File(fx.KMS("v2", "cloud", fx.Plugin(t), 10*time.Second)), "kms-v2/cloud"},
	} {
		m.Deliver(end.source)
		converge(traffic, m)
		fx.Equal(t, "published file", m.PublishedText(), end.source)
		allUnder(t, m, end.key)
	}

	hash := m.Deliver(fx.File(fx.Identity))
	m.AwaitReason(status.Waiting, status.ApprovalNeeded)
	m.Expect(0, "approve", hash, "--allow=plaintext")
	converge(traffic, m)
	allUnder(t, m, "identity")
	readable(t, m, "first", "one")
	traffic.Finish()
}

// One command, the server's own poll, and no restart. The command is killed
// midway and run again.
func TestRotate(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, "# kept by the platform team\n"+aescbc("key2", "key1"))
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", aescbc("key1")), Count: 20, Size: 1})
	traffic := rig.StartTraffic(t, m.API)

	fx.Contains(t, m.Expect(0, "preflight"), "passed   PublishedFile", "passed   CanarySecret")
	before := m.SourceHash()
	fx.Contains(t, m.Expect(0, "rotate", "--dry-run"), "[ ] promote", "[ ] rewrite", "[ ] retire   drop aescbc/key1", "Nothing was changed")
	fx.Equal(t, "source after a dry run", m.SourceHash(), before)

	first := testenv.Start(t, testenv.Keyturn(t), "rotate", "--state-dir", m.StateDir)
	rotated := m.Await("the promotion", func(s status.Status) bool { return s.SourceHash != before && s.PublishedHash != before })
	first.Kill()
	fx.Contains(t, first.Output(), "Preflight passed")
	key := rotated.WriteKeys["secrets"]

	second := testenv.Start(t, testenv.Keyturn(t), "rotate", "--state-dir", m.StateDir)
	m.Expect(0, "wait", "--for=rewritten")
	m.Expect(0, "wait", "--for=published")
	traffic.Paused(m.API.Restart) // for the last step only
	fx.Equal(t, "exit status of rotate", second.Wait(), 0)
	fx.Contains(t, second.Output(), "Resuming", "[x] promote", "[x] rewrite", "[x] retire", "Rotation complete", "Each backup carries")

	fx.Equal(t, "source after resuming", m.SourceHash(), rotated.SourceHash)
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), key+" aescbc/key2")
	fx.Contains(t, m.PublishedText(), "# kept by the platform team")
	allUnder(t, m, key)
	traffic.Finish()
}

func TestRotateAKMSKey(t *testing.T) {
	t.Parallel()
	plugin := fx.Plugin(t)
	m := running(t, testenv.APIServerOptions{}, fx.File(fx.KMS("v2", "vault", plugin, 10*time.Second)))
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	first := m.Await("the key ID to be recorded", func(s status.Status) bool { return len(s.KeyIDs) == 1 && !s.KeyIDs[0].Since.IsZero() }).KeyIDs[0].ID
	fx.Contains(t, m.Expect(1, "rotate"), fmt.Sprintf("still has the key ID %q", first), "new provider name")
	fx.Contains(t, m.Expect(1, "rotate", "--output", t.TempDir()+"/none.yaml"), "no file to write")
	plugin.SetKeyID("turned")
	m.API.Restart()
	before := m.SourceHash()
	fx.Contains(t, m.Expect(0, "rotate"), "turns in the KMS", fmt.Sprintf(`from key ID %q to "turned"`, first), "Rotation complete")
	fx.Contains(t, m.Expect(1, "rotate"), `still has the key ID "turned"`)
	fx.Contains(t, get(t, m, "/metrics", 200), `keyturn_kms_key_id_since_timestamp_seconds{key_id="turned"`)
	fx.Contains(t, string(m.API.Etcd.Get("/registry/secrets/default/s")), "turned")
	fx.Equal(t, "source", m.SourceHash(), before)

	t.Log("--output leaves the delivery to others, and makes one key however often it is run")
	output := t.TempDir() + "/next.yaml"
	args := []string{"rotate", "--provider=secretbox", "--keep=0", "--output", output}
	fx.Contains(t, m.Expect(0, args...), "Deliver it")
	next, err := os.ReadFile(output)
	fx.Must(t, err)
	fx.Contains(t, m.Expect(0, args...), "Resuming")
	fx.Equal(t, "source", m.SourceHash(), before)
	m.Deliver(string(next))
	converge(nil, m)
	allUnder(t, m, m.PublishedKeys("secrets"))
	readable(t, m, "s", "one")
}

func TestRotateDoesNotClaimToTurnKMSv1(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	m.Flags = []string{"--feature-gates=KMSv1=true"}
	source := fx.File(fx.KMS("v1", "legacy", fx.Plugin(t), 10*time.Second))
	m.Deliver(source)
	m.StartDaemon()
	m.AwaitInSync()
	rotate := []string{"rotate", m.Flags[0], "--ignore-preflight-errors=all"}
	fx.Contains(t, m.Expect(1, rotate...), "carry no key ID", "a new name")

	m.Deliver(source + fx.Block("configmaps", fx.Static("aescbc", "key1"), fx.Identity))
	m.AwaitInSync()
	fx.Contains(t, m.Expect(0, rotate...), "New key: aescbc/key2", "Not rotated: kms-v1/legacy")
}

func TestKillingTheDaemonAtEachStep(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("old"), "--auto-rewrite", "--rewrite-qps=20")
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: m.Published, Count: 100, Size: 1})
	killAt := func(what string, reached func(status.Status) bool) {
		t.Helper()
		m.Await(what, reached)
		m.Daemon.Kill()
		readable(t, m, testenv.SecretName(99), "x")
		m.StartDaemon()
	}
	m.Deliver(aescbc("new"))
	killAt("the source being read", func(status.Status) bool { return true })
	killAt("the promotion", func(s status.Status) bool { return s.WriteKeys["secrets"] == "aescbc/new" })
	m.API.Restart()
	killAt("the confirmation", func(s status.Status) bool { return s.LiveEvidence != "" })
	killAt("the rewrite", func(s status.Status) bool { return s.Rewrite != nil && s.Rewrite.Done > 0 })
	killAt("the retirement", func(s status.Status) bool { return s.PublishedHash == s.SourceHash })
	converge(nil, m)
	allUnder(t, m, "aescbc/new")
	for i := range 100 {
		readable(t, m, testenv.SecretName(i), "x")
	}
}

func TestRewriteCommandUnblocksARetirement(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{}, aescbc("old"))
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	m.Deliver(aescbc("new"))
	m.AwaitReason(status.Converging, status.NotLive)
	m.API.Restart()
	fx.Contains(t, m.AwaitReason(status.Waiting, status.KeyInUse).Hint, "keyturn rewrite")
	fx.Contains(t, m.Expect(0, "status"), "[x] promote", "[ ] rewrite", "[ ] retire")
	m.AwaitCondition(status.Verified, status.True) // a restarted server may take ten seconds to renew its Lease
	fx.Contains(t, m.Expect(1, "wait", "--for=rewritten", "--timeout=3s"), "1 stored object not under the write key")
	fx.Contains(t, m.Expect(0, "rewrite"), "Nothing is stale")
	m.Expect(0, "wait", "--for=published")
	storedAs(t, m, "s", "k8s:enc:aescbc:v1:new:")
}
