package recovery

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func modeOf(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	fx.Must(t, err)
	return info.Mode().Perm()
}

func startRotation(t *testing.T, m *rig.Machine) {
	t.Helper()
	_, stderr, _ := m.Keyturn("rotate", "--keep=0", "--timeout=1ms")
	fx.Contains(t, stderr, "New key")
}

func TestADestroyedKeyComesBackOnlyByApproval(t *testing.T) {
	t.Parallel()
	first := fx.File(fx.Static("aescbc", "a"))
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	alone, etcd := []*rig.Machine{m}, m.API.Etcd
	m.Seed(first)
	for path, mode := range map[string]fs.FileMode{m.Source: 0o644, m.Published: 0o644, filepath.Dir(m.Published): 0o755} {
		fx.Must(t, os.Chmod(path, mode))
	}
	m.API.Start()
	fx.Must(t, m.API.PutSecret("default", "db", "value"))
	m.StartDaemon()
	m.AwaitInSync()
	underA := snapshot(t, etcd)

	t.Log("nothing shows which user reads the published file, so it gets no new key")
	fx.Contains(t, m.Expect(1, "rotate"), "every user of this machine can read "+m.Published)
	fx.Equal(t, "the source", m.SourceText(), first)
	m.Deliver(fx.File(fx.Static("aescbc", "a", "reader")))
	fx.Contains(t, m.AwaitReason(status.Waiting, status.PublishFailed).Hint, "chmod 600")
	fx.Equal(t, "the published file", m.PublishedText(), first)

	t.Log("the manifest shows it")
	m.Daemon.Stop()
	m.Deliver(first)
	fx.Must(t, os.Chmod(m.Source, 0o644))
	leftover := filepath.Join(m.StateDir, ".share.json1234567890123456789")
	fx.Must(t, os.WriteFile(leftover, nil, 0o600))
	manifest := m.WriteManifest()
	pod, err := os.ReadFile(manifest)
	fx.Must(t, err)
	asThisUser := strings.Replace(string(pod), "spec: {", fmt.Sprintf("spec: {securityContext: {runAsUser: %d}, ", os.Geteuid()), 1)
	fx.Must(t, os.WriteFile(manifest, []byte(asThisUser), 0o600))
	m.Flags = []string{"--apiserver-manifest", manifest, "--kubeconfig", m.API.Kubeconfig, "--drain=2s"}
	m.StartDaemon()
	m.AwaitInSync()
	_, err = os.Stat(leftover)
	fx.Equal(t, "a temporary file has outlived a restart", err == nil, false)
	startRotation(t, m)
	rig.Hurry(nil, alone, rig.InSync)
	fx.Equal(t, "mode of the source", modeOf(t, m.Source), 0o600)
	fx.Equal(t, "mode of the published file", modeOf(t, m.Published), 0o600)
	rotated := m.SourceText()

	t.Log("with the daemon stopped, a key is not destroyed unseen")
	m.Daemon.Stop()
	restored, empty := testenv.StartEtcd(t, testenv.EtcdOptions{}), testenv.StartEtcd(t, testenv.EtcdOptions{})
	restored.Restore(underA)
	destroy := []string{"history", "--destroy=aescbc/a", "--config", m.Source, "--publish", m.Published}
	fx.Contains(t, m.Expect(3, destroy...), "--offline")
	fx.Contains(t, m.Expect(3, slices.Concat(destroy, empty.Flags())...), "proves nothing")
	fx.Contains(t, m.Expect(1, slices.Concat(destroy, restored.Flags(), []string{"--offline"})...), "etcd holds 1 object under aescbc/a")
	fx.Equal(t, "whether the key is kept", len(holding(t, m.StateDir, fx.Secret("a"))) > 0, true)
	m.Expect(0, slices.Concat(destroy, etcd.Flags())...)
	m.StartDaemon()

	t.Log("an editor saves the file from before")
	stale := "# tidied\n" + first
	fx.Contains(t, m.Expect(1, "check", "--as-source", testenv.WriteFile(t, "stale.yaml", stale)), "--allow=old-key")
	m.Deliver(stale)
	fx.Contains(t, m.AwaitReason(status.Waiting, status.ApprovalNeeded).Message, "aescbc/a, which was destroyed at")
	fx.Equal(t, "the published file", m.PublishedText(), rotated)

	t.Log("the operator means it")
	m.Deliver(first)
	m.Expect(0, "approve", m.AwaitReason(status.Waiting, status.ApprovalNeeded).SourceHash, "--allow=old-key")
	rig.Hurry(nil, alone, func(m *rig.Machine) bool {
		s, _ := m.Status()
		return s.Reason == status.KeyInUse || rig.InSync(m)
	})
	m.Expect(0, "rewrite")
	rig.Hurry(nil, alone, rig.InSync)
	fx.Contains(t, m.Expect(0, "history"), "adopted, destroyed aescbc/a, approved old-key, published")
	stdout, _, _ := m.Keyturn("report", "-o", "json")
	key := reportOf(t, stdout).Keys[0]
	var past []string
	for _, milestone := range key.Past {
		past = append(past, string(milestone.Kind))
	}
	fx.Equal(t, "the key's past", strings.Join(past, " "), "added promoted demoted retired destroyed added promoted")
	fx.Equal(t, "the report has forgotten the destruction", key.Destroyed.IsZero(), false)

	t.Log("a leak is found during an ordinary rotation")
	startRotation(t, m)
	leaked := m.SourceText()
	revoke := testenv.Start(t, testenv.Keyturn(t), "rotate", "--revoke", "--state-dir", m.StateDir)
	rig.Hurry(nil, alone, func(*rig.Machine) bool { return revoke.Exited() })
	fx.Equal(t, "exit status, after "+revoke.Output(), revoke.Wait(), 0)
	fx.Equal(t, "the key from before the command writes", m.SourceText() == leaked, false)
	hash := m.Deliver(leaked)
	m.AwaitReason(status.Refused, status.KeyRevoked)
	m.Expect(0, "approve", hash, "--allow=old-key")
	fx.Contains(t, m.Expect(1, "wait", "--for=published", "--timeout=5s"), "revoked")
}
