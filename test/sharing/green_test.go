package sharing

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// awaitVerdict waits until "status --check" and "report" agree on each machine: with
// nothing to say, that all is well, and otherwise that it is not, in those words.
func awaitVerdict(t *testing.T, machines []*rig.Machine, say ...string) {
	t.Helper()
	for _, m := range machines {
		for _, command := range [][]string{{"status", "--check"}, {"report"}} {
			testenv.Eventually(t, func() error {
				stdout, stderr, exit := m.Keyturn(command...)
				lacks := slices.ContainsFunc(say, func(words string) bool { return !strings.Contains(stdout+stderr, words) })
				if lacks || (exit == 0) != (len(say) == 0) {
					time.Sleep(300 * time.Millisecond)
					return fmt.Errorf("%s on %s should say %q, and exited %d:\n%s%s", command, m.Name, say, exit, stdout, stderr)
				}
				return nil
			})
		}
	}
}

// snapshotHas reports whether a new snapshot has these bytes anywhere.
func snapshotHas(t *testing.T, etcd *testenv.Etcd, value string) bool {
	path := filepath.Join(t.TempDir(), "snapshot.db")
	etcd.Snapshot(path)
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return strings.Contains(string(data), value)
}

func TestWithNoFlagsAFirstEncryptionLeavesNothingInTheClear(t *testing.T) {
	t.Parallel()
	const value = "a value that was once stored in the clear"
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Flags: []string{"--etcd-compaction-interval=2s"}})
	m.Unasked = true
	m.Seed(fx.File(fx.Identity))
	m.API.Start()
	for i := range 50 {
		fx.Must(t, m.API.PutSecret("default", testenv.SecretName(i), value))
	}
	m.StartDaemon()
	fx.Equal(t, "whether a snapshot has the value", snapshotHas(t, m.API.Etcd, value), true)

	m.Deliver(aescbc("first"))
	rig.Hurry(nil, []*rig.Machine{m}, rig.InSync)
	m.AwaitCondition(status.Encrypted, status.True)
	fx.Equal(t, "whether a snapshot has the value", snapshotHas(t, m.API.Etcd, value), false)
	awaitVerdict(t, []*rig.Machine{m})
	got, err := m.API.GetSecret("default", testenv.SecretName(49))
	fx.Must(t, err)
	fx.Equal(t, "a Secret", got, value)
}

func TestNoMemberIsGreenOverExposedSecrets(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	machines := newMachines(t, etcd, 2)
	first, second := machines[0], machines[1]
	example := strings.Replace(fx.Static("aescbc", "example"), fx.Secret("example"), base64.StdEncoding.EncodeToString([]byte("secret is secure")), 1)
	for _, m := range machines {
		m.Seed(fx.Header + fx.Block("configmaps", fx.Static("aescbc", "other"), fx.Identity))
		m.API.Start()
		m.StartDaemon()
	}
	fx.Must(t, first.API.PutSecret("default", "one", "value"))
	deliver := func(source string, keys string) {
		for _, m := range machines {
			m.Deliver(source)
		}
		rig.Hurry(nil, machines, func(m *rig.Machine) bool { return m.PublishedKeys("secrets") == keys && rig.InSync(m) })
	}
	awaitVerdict(t, machines, "Secrets")

	configMaps := fx.Block("configmaps", fx.Static("aescbc", "other"), fx.Identity)
	deliver(fx.File(example, fx.Identity)+configMaps, "aescbc/example identity")
	first.Expect(0, "rewrite")
	awaitVerdict(t, machines, "old values are still in etcd's file", "keyturn scrub", "an example from Kubernetes' documentation", "rotate --revoke")

	// The new source is made, and reaches nobody.
	output := filepath.Join(t.TempDir(), "next.yaml")
	first.Expect(0, "rotate", "--revoke", "--output", output)
	awaitVerdict(t, machines, "the revoked key aescbc/other still writes", "deliver")
	next, err := os.ReadFile(output)
	fx.Must(t, err)
	for _, m := range machines {
		m.Deliver(string(next))
	}
	rig.Hurry(nil, machines, func(m *rig.Machine) bool {
		s, err := m.Status()
		return err == nil && rig.InSync(m) && s.Rotation == nil
	})
	awaitVerdict(t, machines, "old values are still in etcd's file")
	second.Expect(0, "scrub", "--apply")
	awaitVerdict(t, machines)

	// With no daemon to vouch for it, a report says only what it has seen.
	for _, m := range machines {
		m.Daemon.Stop()
	}
	etcd.DeletePrefix("/keyturn/")
	fx.Contains(t, first.Expect(3, slices.Concat([]string{"report", "--config", first.Published}, etcd.Flags())...), "unknown  LiveConfig")
}

func TestNoMemberIsGreenOverAnothersTrouble(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	machines := newMachines(t, etcd, 2)
	first, second := machines[0], machines[1]
	for _, m := range machines {
		m.Seed(aescbc("first") + fx.Block("widgets.example.com", fx.Static("aescbc", "first")))
		m.API.Start()
		m.StartDaemon()
	}
	awaitVerdict(t, machines, `lists "widgets.example.com", which matches no resource`)
	for _, m := range machines {
		hash := m.Deliver(aescbc("first"))
		m.AwaitReason(status.Waiting, status.ApprovalNeeded)
		m.Expect(0, "approve", hash, "--allow=plaintext")
	}
	rig.Hurry(nil, machines, rig.InSync)
	awaitVerdict(t, machines)

	// A source that everyone may read is no fault until they can reach it.
	fx.Must(t, os.Chmod(second.Source, 0o644))
	second.Expect(0, "status", "--check")
	fx.Must(t, os.Chmod(filepath.Dir(second.Source), 0o755))
	fx.Must(t, os.Chmod(filepath.Dir(filepath.Dir(second.Source)), 0o755))
	second.Daemon.Signal(syscall.SIGHUP)
	awaitVerdict(t, machines, "can read the keys in "+second.Source, "chmod")
	second.Deliver(aescbc("first"))
	awaitVerdict(t, machines)

	// With no flags, a check is against the daemon's cluster.
	regenerated := testenv.WriteFile(t, "new.yaml", strings.Replace(aescbc("first"), fx.Secret("first"), fx.Secret("other"), 1))
	first.Expect(1, "check", regenerated)
	first.Expect(0, "check", first.Source)
	alone := func(args ...string) string {
		command := testenv.Start(t, testenv.Keyturn(t), append(args, "--state-dir", t.TempDir())...)
		fx.Equal(t, "exit status after "+command.Output(), command.Wait(), 3)
		return command.Output()
	}
	fx.Contains(t, alone("check", first.Source), "--offline")
	fx.Contains(t, alone("preflight", "--kubeconfig", first.API.Kubeconfig), "incomplete")

	restartWith := func(flags ...string) {
		second.Daemon.Stop()
		second.Flags = slices.Concat(second.API.Flags(), []string{"--drain=2s"}, flags)
		second.StartDaemon()
	}
	second.API.CA.Expired = true
	cert, key := second.API.CA.Issue("keyturn", "system:masters")
	restartWith("--kubeconfig", second.API.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key}))
	awaitVerdict(t, machines[:1], "on cp2", "client certificate expired")
	fx.Contains(t, second.Expect(1, "status", "--check"), "client certificate expired")
	fx.Contains(t, first.Expect(1, "rotate", "--output", filepath.Join(t.TempDir(), "next.yaml")), "on cp2", "client certificate expired")

	restartWith("--apiserver-manifest", renderedByKubeadm(t, second))
	setClusterConfiguration(second, http.MethodPost, "", "")
	second.Daemon.Signal(syscall.SIGHUP)
	awaitVerdict(t, machines, "ClusterConfiguration lacks")
	setClusterConfiguration(second, http.MethodPut, "/kubeadm-config", fmt.Sprintf(`
apiServer:
  extraArgs:
  - {name: encryption-provider-config, value: %q}
  - {name: encryption-provider-config-automatic-reload, value: "true"}
  extraVolumes:
  - {name: all, hostPath: /, mountPath: /}
`, second.Published))
	second.Daemon.Signal(syscall.SIGHUP)
	awaitVerdict(t, machines)

	second.Daemon.Kill()
	silence(t, etcd, second.Name)
	awaitVerdict(t, machines[:1], "on cp2, its keyturn has not been seen", "start keyturn there")
	second.StartDaemon()
	awaitVerdict(t, machines)
}

// renderedByKubeadm writes a machine's manifest with the annotation by which kubeadm's are known.
func renderedByKubeadm(t *testing.T, m *rig.Machine) string {
	path := m.WriteManifest()
	pod, err := os.ReadFile(path)
	fx.Must(t, err)
	const metadata = `metadata: {annotations: {kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: "127.0.0.1:6443"}}, `
	fx.Must(t, os.WriteFile(path, []byte(strings.Replace(string(pod), "spec:", metadata+"spec:", 1)), 0o600))
	return path
}

func setClusterConfiguration(m *rig.Machine, method, name, more string) {
	document, _ := json.Marshal("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n" + more)
	m.API.MustDo(method, "/api/v1/namespaces/kube-system/configmaps"+name,
		fmt.Sprintf(`{"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": %s}}`, document))
}

// silence saves the minute that it takes for a member to be missed.
func silence(t *testing.T, etcd *testenv.Etcd, name string) {
	store, err := ledger.NewStore(etcd.Dial())
	fx.Must(t, err)
	testenv.Eventually(t, func() error {
		l, err := store.Load(t.Context())
		if err != nil {
			return err
		}
		member, found := l.Members[name]
		if !found {
			return errors.New("no such member")
		}
		member.LastSeen = member.LastSeen.Add(-2 * time.Minute)
		l.Members[name] = member
		return store.Swap(t.Context(), l)
	})
}
