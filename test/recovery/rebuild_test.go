package recovery

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

const records = "/keyturn/records/registry#"

// heir returns a blank machine with the name of the first old one. It starts nothing.
func heir(t *testing.T, e *testenv.Etcd) *rig.Machine {
	return rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Etcd: e, Hostname: "cp1"})
}

// rebuild runs recover on a blank machine.
func rebuild(m *rig.Machine, exit int, args ...string) string {
	return m.Expect(exit, append([]string{"recover", "--config", m.Source, "--apply"}, args...)...)
}

// comesUp starts the daemon, which has to publish with no help, and then the API server.
func comesUp(t *testing.T, m *rig.Machine) status.Status {
	t.Helper()
	m.StartDaemon()
	m.Await("the first publish", func(s status.Status) bool { return s.PublishedHash == s.SourceHash })
	m.API.Start()
	servesTheSecret(t, m)
	s := m.AwaitInSync()
	fx.Equal(t, "members", len(s.Members), 1)
	return s
}

func keysUnder(t *testing.T, e *testenv.Etcd, prefix string) int64 {
	resp, err := e.Client.Get(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	fx.Must(t, err)
	return resp.Count
}

func TestRebuildingOnABlankMachine(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	// Nothing is stored under the wildcard, and it has to stay encrypted all the same.
	oldest := fx.Header + fx.Block("secrets", fx.Static("aescbc", "old")) + fx.Block("*.shop.example", fx.Static("aescbc", "old"))
	sharing := "--share-secret=" + testenv.WriteFile(t, "sa.key", strings.Repeat("shared", 8))
	first := startMember(t, "cp1", oldest, testenv.APIServerOptions{Etcd: e}, sharing)
	second := startMember(t, "cp2", oldest, testenv.APIServerOptions{Etcd: e}, sharing)
	current := turn(t, "--revoke", first, second)
	newest := first.SourceText()
	private, public := first.RecoveryKey()
	seal(t, e.Dial(), public, aescbc("planted"))
	const statuses = "/registry/configmaps/kube-system/keyturn-status-"
	testenv.Eventually(t, func() error {
		if n := keysUnder(t, e, statuses); n != 2 {
			return fmt.Errorf("%d members have left their status", n)
		}
		return nil
	})
	live := append(e.Flags(), "--keys-from", private, "--recovery-key", public)
	fx.Contains(t, rebuild(heir(t, e), 1, live...), "the cluster is not lost")
	for _, m := range []*rig.Machine{first, second} {
		m.Daemon.Kill()
		m.API.Kill()
	}
	store, err := ledger.NewStore(e.Dial())
	fx.Must(t, err)
	rotations, err := store.LoadRotations(t.Context())
	fx.Must(t, err)
	rotations.Current = &ledger.Rotation{Member: "cp2", Started: time.Now(), Keys: []config.Key{{Provider: config.AESCBC, Name: "lost", Fingerprint: "00"}}}
	fx.Must(t, store.SwapRotations(t.Context(), &rotations))
	backup := snapshot(t, e)
	fromBackup := []string{"--snapshot", backup, "--keys-from", private, "--recovery-key", public}
	forgotten := func(t *testing.T) {
		t.Helper()
		fx.Equal(t, "the old machines' records", keysUnder(t, e, records+"held/")+keysUnder(t, e, records+"share/"), 0)
		fx.Equal(t, "the lists of revoked keys", keysUnder(t, e, records+"revoked/"), 2)
		fx.Equal(t, "whether a rotation is unfinished", strings.Contains(string(e.Get(records+"rotation")), `"current"`), false)
	}
	stop := func(m *rig.Machine) {
		m.Daemon.Kill()
		m.API.Kill()
	}

	t.Run("with the recovery key alone", func(t *testing.T) {
		m := heir(t, e)
		defer stop(m)
		fx.Contains(t, rebuild(m, 1, fromBackup[:4]...), "--recovery-key")
		fx.Equal(t, "the source after a refusal", m.SourceText(), "")
		out := rebuild(m, 0, fromBackup...)
		fx.Contains(t, out, "cp1, cp2")
		source := parse(t, m.SourceText())
		keys := fmt.Sprint(source.Shape().Keys("secrets"))
		fx.Equal(t, "the keys "+keys, regexp.MustCompile(`^\[aescbc/key2-\w+ identity `+current+`\]$`).MatchString(keys), true)
		fx.Equal(t, "the key for widgets", source.Shape().WriteKey("widgets.shop.example"), source.Shape().WriteKey("secrets"))
		rebuild(m, 0, fromBackup...)
		fx.Equal(t, "the source after a second run", m.SourceHash(), source.Hash())

		steps := printedSteps(out)
		finish(t, 0, shell(t, t.TempDir(), steps[0]))
		e.Restore(filepath.Join(m.StateDir, "restore.db"))
		forgotten(t)
		fx.Equal(t, "the old machines' status", keysUnder(t, e, statuses), 0)
		m.Flags = append(m.Flags, sharing)
		comesUp(t, m)
		m.API.MustDo(http.MethodPost, "/api/v1/nodes", "metadata: {name: cp2}")
		rest := shell(t, "", steps[1])
		rest.Env = append(rest.Env, "KUBECONFIG="+m.API.Kubeconfig, "HOME="+t.TempDir())
		fx.Contains(t, finish(t, 0, rest), `"cp2" deleted`)
	})

	t.Run("with a source whose key was revoked", func(t *testing.T) {
		m := heir(t, e)
		defer stop(m)
		m.Deliver(oldest)
		fx.Contains(t, rebuild(m, 0, fromBackup...), "new write key")
		e.Restore(filepath.Join(m.StateDir, "restore.db"))
		comesUp(t, m)
	})

	t.Run("with the newest source, and an etcd that has survived", func(t *testing.T) {
		e.Restore(backup)
		e.DeletePrefix("/registry/leases/kube-system/apiserver-") // in place of 70 seconds
		m := heir(t, e)
		defer stop(m)
		m.Deliver(newest)
		steps := printedSteps(rebuild(m, 0, live...))
		fx.Equal(t, "whether the source is unchanged", m.SourceText() == newest, true)
		forgotten(t)
		comesUp(t, m)
		rest := shell(t, "", steps[0])
		rest.Env = append(rest.Env, "KUBECONFIG="+m.API.Kubeconfig, "HOME="+t.TempDir())
		fx.Contains(t, finish(t, 0, rest), `"keyturn-status-cp2" deleted`)
	})

	t.Run("the key keeps its age", func(t *testing.T) {
		m := heir(t, e)
		defer stop(m)
		m.Deliver(newest)
		rebuild(m, 0, fromBackup...)
		e.Restore(filepath.Join(m.StateDir, "restore.db"))
		e.DeletePrefix(records + "rotation") // which would tell the age too
		comesUp(t, m)
		fx.Equal(t, "the start of the key's age", ageOf(t, m, current), ageOf(t, first, current))
	})
}

func ageOf(t *testing.T, m *rig.Machine, key string) (since time.Time) {
	testenv.Eventually(t, func() error {
		var stored struct {
			Ages map[string]struct{ Rotated time.Time }
		}
		data, _ := os.ReadFile(filepath.Join(m.StateDir, "ages.json"))
		_ = json.Unmarshal(data, &stored) // until it is there
		for id, age := range stored.Ages {
			if strings.HasPrefix(id, key+" ") && !age.Rotated.IsZero() {
				since = age.Rotated
				return nil
			}
		}
		return fmt.Errorf("%s does not know when %s was made: %s", m.Name, key, data)
	})
	return since
}

func TestRecoverUnderAKMS(t *testing.T) {
	t.Parallel()
	plugin := fx.Plugin(t)
	source := fx.File(fx.KMS("v2", "vault", plugin, 3*time.Second))
	old := startMember(t, "cp1", source, testenv.APIServerOptions{})
	e := old.API.Etcd
	private, _ := old.RecoveryKey()
	backup := snapshot(t, e)
	old.Daemon.Kill()
	old.API.Kill()

	// A blank machine goes on writing with the KMS, and so makes no key.
	m := heir(t, e)
	fx.Contains(t, rebuild(m, 1, "--snapshot", backup, "--keys-from", private), "kms-v2/vault", "a KMS's keys are not sealed")
	rebuild(m, 0, "--snapshot", backup, "--keys-from", old.StateDir)
	fx.Equal(t, "whether the source is the old one", m.SourceText() == source, true)
	e.Restore(filepath.Join(m.StateDir, "restore.db"))
	comesUp(t, m)

	// A member that has a static key gets the KMS as a reader.
	member := startMember(t, "cp1", aescbc("own"), testenv.APIServerOptions{})
	member.Expect(0, "recover", "--snapshot", backup, "--keys-from", m.Source, "--apply")
	fx.Equal(t, "published keys", member.PublishedKeys("secrets"), "aescbc/own kms-v2/vault")

	gone := testenv.WriteFile(t, "gone.yaml", regexp.MustCompile(`unix://[^\s",}]+`).ReplaceAllString(source, "unix://"+t.TempDir()+"/none.sock"))
	fx.Contains(t, rebuild(heir(t, e), 3, "--snapshot", backup, "--keys-from", gone), "start the KMS plugin")
}
