package untidy

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestOtherProgramsKeysHoldUpNothing(t *testing.T) {
	t.Parallel()
	m := unpublished(t)
	m.API.Etcd.Put("/registry/status", []byte("true"))
	m.API.Etcd.Put("/registry/sample-apiserver/wardle/flunders/a", sealed("theirs"))
	m.Deliver(fx.File(fx.Static("aescbc", "a", "unused"), fx.Identity))
	m.StartDaemon()
	startOncePublished(m)
	m.AwaitInSync()
	m.Deliver(aescbc("a"))
	m.Expect(0, "wait", "--for=published")
}

func TestLeftoversKeepOnlyTheirKey(t *testing.T) {
	t.Parallel()
	const policy, widget = "/registry/podsecuritypolicy/restricted", "/registry/gone.example.com/widgets/default/w"
	m := adopting(t, "cp1", testenv.APIServerOptions{}, everything(fx.Static("aescbc", "key2", "key1")))
	m.API.Etcd.Put(policy, sealed("key1"))
	m.API.Etcd.Put(widget, sealed("key1"))
	m.AwaitInSync()
	fx.Contains(t, m.Expect(0, "preflight", "--dry-run"), "/registry/podsecuritypolicy/", "/registry/gone.example.com/widgets/", "not retire aescbc/key1")

	for range 2 {
		before := m.SourceHash()
		fx.Contains(t, rotate(t, m, "--keep=0"), "New key", widget)
		keys := strings.Fields(m.PublishedKeys("secrets"))
		if m.SourceHash() == before || len(keys) != 2 || keys[1] != "aescbc/key1" {
			t.Fatalf("published %q", keys)
		}
	}

	report := m.Expect(1, "rewrite")
	fx.Contains(t, report, policy+", under aescbc/key1", widget+", under aescbc/key1")
	for line := range strings.Lines(report) {
		if strings.Contains(line, "etcdctl del") {
			deleteHinted(t, m.API.Etcd, strings.TrimSpace(line))
		}
	}
	m.Expect(0, "rewrite")
	m.Expect(0, "wait", "--for=published")
}

func TestTheFirstSecretIsPutBack(t *testing.T) {
	t.Parallel()
	first := aescbc("main")
	m := adopting(t, "cp1", testenv.APIServerOptions{}, regenerated(first, "main"))
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: file(t, first), Count: 20, Size: 3})
	m.Deliver(first)
	// A server that cannot read its Secrets never gets ready, so this restart is not waited for.
	m.Await("the stand-in", func(s status.Status) bool { return s.WriteKeys["secrets"] != "aescbc/main" })
	m.API.Kill()
	m.API.Launch()
	m.Await("the first secret", func(status.Status) bool { return !strings.Contains(m.PublishedText(), fx.Secret("main-again")) })
	hurry(inSync, m)
	fx.Equal(t, "published file", m.PublishedText(), first)
	got, err := m.API.GetSecret("default", testenv.SecretName(19))
	fx.Must(t, err)
	fx.Equal(t, "the Secret", got, "xxx")
}

func TestWhateverTheServerLoadsIsAdopted(t *testing.T) {
	t.Parallel()
	key := fx.Static("aescbc", "prod:2", "prod")
	source := "metadata: {name: enc}\n" + fx.File(key) + fx.Block("statefulsets", key) + fx.Block("widget.example.com", key)
	m := adopting(t, "cp1", testenv.APIServerOptions{Version: "1.29"}, source)
	fx.Must(t, m.API.PutSecret("default", "s", "one"))
	m.Await("the warnings", func(s status.Status) bool {
		lacks := func(want string) bool { return !strings.Contains(strings.Join(s.Warnings, "\n"), want) }
		return s.PublishedHash == s.SourceHash && s.Phase != status.Refused &&
			!slices.ContainsFunc([]string{"1.31 and later", "statefulsets.apps", "widget.example.com", "prod:2"}, lacks)
	})
	fx.Equal(t, "published file", m.PublishedText(), source)
	stdout, stderr, exit := testenv.Run(t, append([]string{"scan", "--config", m.Published}, m.API.Etcd.Flags()...)...)
	fx.Equal(t, "exit status of scan, which said "+stderr, exit, 0)
	fx.Contains(t, stdout, "aescbc/prod:2")
}

func TestEtcdUserWithoutTheLedgersPrefix(t *testing.T) {
	t.Parallel()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{TLS: true})
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: file(t, aescbc("a")), Count: 1})
	root := store.Restrict("/registry/")
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Etcd: store})
	m.Deliver(aescbc("a"))
	m.StartDaemon()
	hint := m.AwaitReason(status.Waiting, status.EtcdUnavailable).Hint
	preflight := append([]string{"preflight", "--publish", m.Source}, store.Flags()...)
	fx.Contains(t, m.Expect(1, preflight...), "failed   EtcdAccess", hint)

	// The advice is enough, and gives a tenant nothing of another cluster's.
	for _, grant := range regexp.MustCompile(`ROLE (--prefix=true )?readwrite '?([^"']+)'?"`).FindAllStringSubmatch(hint, -1) {
		key, end := grant[2], ""
		if grant[1] != "" {
			end = clientv3.GetPrefixRangeEnd(key)
		}
		_, err := root.RoleGrantPermission(t.Context(), "etcd", key, end, clientv3.PermissionType(clientv3.PermReadWrite))
		fx.Must(t, err)
	}
	tenant := store.Dial()
	for _, key := range []string{"/keyturn/ledger/registry2", "/keyturn/records/registry/b#revoked/cp1", "/keyturn/rewrite/other#/1"} {
		_, err := tenant.Main().Put(t.Context(), key, "")
		fx.Contains(t, fmt.Sprint(err), "permission denied")
	}
	own, err := ledger.NewStore(tenant)
	fx.Must(t, err)
	fx.Must(t, own.Exclusively(t.Context(), func(context.Context) error { return nil }))
	m.Await("the first publish", func(s status.Status) bool { return s.PublishedHash != "" })
	stdout, _, _ := m.Keyturn(preflight...)
	fx.Contains(t, stdout, "passed   EtcdAccess", "passed   EtcdQuota")
}

func TestTooManyResourcesAndKeys(t *testing.T) {
	t.Parallel()
	var resources, keys []string
	for i := range 100 {
		resources, keys = append(resources, fmt.Sprintf("r%d.example.com", i)), append(keys, fmt.Sprint("key", i))
	}
	m := unpublished(t)
	m.Deliver(fx.Header + "- resources: [" + strings.Join(resources, ", ") + "]\n  providers:\n" + fx.Static("aescbc", keys...))
	m.StartDaemon()
	fx.Contains(t, m.AwaitReason(status.Refused, status.SourceInvalid).Message, "the limit is 1,000")
	stdout, _, exit := testenv.Run(t, "check", m.Source, "--offline")
	fx.Equal(t, "exit status of check", exit, 1)
	fx.Contains(t, stdout, "the limit is 1,000")
}
