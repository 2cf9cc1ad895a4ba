package recovery

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/command/report"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// holding returns the files at or below path that hold any of the texts.
func holding(t *testing.T, path string, texts ...string) (files []string) {
	t.Helper()
	fx.Must(t, filepath.WalkDir(path, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return nil //nolint:nilerr // a temporary file of a running server
		}
		data, _ := os.ReadFile(path)
		if slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(data, []byte(text)) }) {
			files = append(files, filepath.Base(filepath.Dir(path))+"/"+d.Name())
		}
		return nil
	}))
	return files
}

func reportOf(t *testing.T, stdout string) (r report.Report) {
	t.Helper()
	fx.Must(t, json.Unmarshal([]byte(stdout), &r))
	return r
}

// The steps are those of docs/leak.md, with a report before and after.
func TestLeak(t *testing.T) {
	t.Parallel()
	const password, oldCiphertext = "the-old-password", "k8s:enc:aescbc:v1:leaked:"
	leaked := fx.Header + fx.Block("configmaps", fx.KMS("v2", "vault", fx.Plugin(t), time.Minute)) +
		"- resources: [secrets, widgets.shop.example]\n  providers:\n" + fx.Static("aescbc", "leaked") + fx.Identity
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.Seed(leaked)
	m.API.Start()
	defineWidgets(t, m.API)
	fx.Must(t, m.API.PutSecret("default", "db", password))
	m.API.MustDo(http.MethodPost, widgets, `{"apiVersion": "shop.example/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": "`+password+`"}`)
	e := m.API.Etcd
	e.LoadSecrets(testenv.Secrets{Count: 5, Size: 64})
	plaintext := strings.Repeat("x", 64)

	// With no daemon, from the cluster flags alone.
	stdout, _ := keyturn(t, 1, slices.Concat([]string{"report", "--config", m.Published, "--state-dir", t.TempDir()}, m.API.Flags())...)
	fx.Contains(t, stdout, "Failed", "stored in plaintext: 5 objects (secrets)", "every API server (1) runs", "widgets.shop.example")
	stdout, _ = keyturn(t, 1, slices.Concat([]string{"report", "--config", testenv.WriteFile(t, "other.yaml", "#\n"+leaked)}, m.API.Flags())...)
	fx.Contains(t, stdout, "unknown  LiveConfig")
	keys, err := e.Client.Get(t.Context(), "/keyturn/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	fx.Must(t, err)
	fx.Equal(t, "keys that a report wrote", keys.Count, 0)
	m.Expect(3, "report")
	m.Expect(3, "status", "--remote", "--kubeconfig", m.API.Kubeconfig)

	m.StartDaemon()
	m.AwaitInSync()
	fx.Contains(t, m.Expect(1, "history", "--destroy", "aescbc/leaked"), "the source has it")
	m.Expect(2, "rotate", "--revoke", "--keep", "1")
	next := filepath.Join(t.TempDir(), "next.yaml")
	m.Expect(0, "rotate", "--output", next)
	fx.Contains(t, m.Expect(1, "rotate", "--revoke", "--output", next), "Revoked: aescbc/leaked.", "is not revoked")
	m.AwaitReason(status.Waiting, status.KeyRevoked)
	// That file never arrives, and the way out is another rotation.
	m.Expect(0, "rotate", "--abandon")
	_, stderr, _ := m.Keyturn("rotate", "--revoke", "--timeout=1ms")
	fx.Contains(t, stderr, "New key", "The daemon carries on")
	current, err := os.ReadFile(m.Source)
	fx.Must(t, err)
	rig.Hurry(nil, []*rig.Machine{m}, rig.InSync)

	before := snapshot(t, e)
	stdout, _ = keyturn(t, 1, "scan", "--config", m.Source, "--snapshot", before, "--residue")
	fx.Contains(t, strings.Join(strings.Fields(stdout), " "), "reads everything", "secrets identity 5 0", "widgets.shop.example aescbc/leaked 1 0")
	fx.Contains(t, m.Expect(0, "scrub"), "Nothing was changed", "write-ahead log")
	fx.Contains(t, m.Expect(0, "scrub", "--apply"), "[x] etcd0")
	fx.Equal(t, "the old snapshot holds old values", len(holding(t, before, oldCiphertext)), 1)

	// Only the log is left, and a restore clears it.
	m.API.Stop()
	after := snapshot(t, e)
	stdout, _ = keyturn(t, 0, "scan", "--config", m.Source, "--snapshot", after, "--residue")
	fx.Contains(t, stdout, "No residue")
	fx.Equal(t, "files with old values, of a new snapshot", len(holding(t, after, oldCiphertext, plaintext, password)), 0)
	e.Stop()
	fx.Contains(t, fmt.Sprint(holding(t, e.Members[0].DataDir, oldCiphertext)), "[wal/")
	e.Restore(after)
	m.API.Start()
	fx.Equal(t, "files with old values, after a restore", fmt.Sprint(holding(t, e.Members[0].DataDir, oldCiphertext, plaintext, password)), "[]")
	value, err := m.API.GetSecret("default", "db")
	fx.Must(t, err)
	fx.Equal(t, "the Secret", value, password)

	m.Expect(0, "wait", "--for=rewritten")
	fx.Contains(t, m.Expect(0, "history", "--destroy", "leaked", "--dry-run"), "Any etcd backup taken until", "Nothing was changed")
	testenv.Eventually(t, func() error { // once the drain has passed
		if stdout, stderr, exit := m.Keyturn("history", "--destroy", "aescbc/leaked"); exit != 0 {
			return fmt.Errorf("%s%s", stdout, stderr)
		}
		return nil
	})
	fx.Equal(t, "files with the key", fmt.Sprint(holding(t, m.StateDir, fx.Secret("leaked"))), "[]")
	copied := m.Source + ".bak"
	fx.Must(t, os.WriteFile(copied, []byte(leaked), 0o600))
	fx.Contains(t, m.Expect(1, "history", "--destroy", "leaked"), copied, "is not destroyed")
	fx.Must(t, os.Remove(copied))
	fx.Contains(t, m.Expect(0, "history", "--destroy", "leaked", "-o", "json"), `"destroyed": true`)
	fx.Contains(t, m.Expect(0, "history"), "destroyed aescbc/leaked", "rotation-started", "rotation-completed", "7 objects moved", "may never write again", "kms-v2/vault  key-1")

	// The running daemon still knows the key, and its name.
	for source, reason := range map[string]status.Reason{
		leaked: status.KeyRevoked,
		strings.NewReplacer(`"leaked"`, "renamed", "aescbc", "aesgcm").Replace(leaked): status.KeyRevoked,
		strings.Replace(leaked, fx.Secret("leaked"), fx.Secret("another"), 1):          status.KeyNameReused,
	} {
		fx.Contains(t, m.Expect(1, "check", "--as-source", testenv.WriteFile(t, "source.yaml", source), "-o", "json"), string(reason))
		m.Deliver(source)
		m.AwaitReason(status.Refused, reason)
		fx.Equal(t, "the published file", m.PublishedText(), string(current))
	}
	m.Deliver(string(current))
	m.AwaitInSync()

	fx.Contains(t, m.Expect(3, "report", "--max-key-age=90d"), "unknown  KeyAge", "kms-v2/vault")
	stdout, _, exit := m.Keyturn("report", "-o", "json")
	r := reportOf(t, stdout)
	if exit != 0 || !r.Passed || len(r.Rotations) != 2 || len(r.Keys) != 3 || len(r.Servers) != 1 {
		t.Fatalf("exit status %d, with %s", exit, stdout)
	}
	fx.Equal(t, "the abandoned rotation is complete", !r.Rotations[0].Completed.IsZero(), false)
	rotation := r.Rotations[1]
	if rotation.By == "" || rotation.Rewritten != 7 || rotation.ScanRevision == 0 || len(rotation.Retirements) != 1 || rotation.Retirements[0].ScanRevision == 0 {
		t.Errorf("rotation: %+v", rotation)
	}
	fx.Equal(t, "the KMS's key", fmt.Sprint(r.Keys[0].KeyIDs, r.Keys[0].AgeBasis), "[key-1]adoption")
	fx.Equal(t, "the old key", r.Keys[1].Role, report.Destroyed)
	fx.Equal(t, "the live config", r.Servers[0].LiveHash, m.SourceHash())
	shown := stdout + m.Expect(0, "report", "-o", "html")
	fx.Contains(t, m.Expect(1, "report", "--max-key-age=1s"), "fail     KeyAge")

	testenv.Eventually(t, func() error {
		events := string(m.API.MustDo(http.MethodGet, "/api/v1/namespaces/kube-system/events?labelSelector=app.kubernetes.io/name=keyturn", ""))
		remote := m.Expect(0, "status", "--remote", "--kubeconfig", m.API.Kubeconfig)
		shown += events + remote
		for _, want := range []string{`"reason":"Published"`, `"reason":"Refused"`, `"reason":"Revoked"`, "cp1     InSync"} {
			if !strings.Contains(events+remote, want) {
				return fmt.Errorf("no %s in %s%s", want, events, remote)
			}
		}
		return nil
	})
	shown += kubectl(t, m.API, "", "-n", "kube-system", "get", "configmap", "keyturn-status-cp1", "-o", "yaml")
	m.Conceal(leaked)
	m.Shown(shown)
	fx.Equal(t, "an object's content is shown", strings.Contains(shown, password) || strings.Contains(shown, plaintext), false)

	// For a restore, it may still read.
	m.Deliver(string(current) + fx.Static("aescbc", "leaked"))
	m.Await("the reader", func(s status.Status) bool { return s.PublishedHash == s.SourceHash })
}
