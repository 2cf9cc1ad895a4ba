package scan

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
)

func TestCommand(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store(t, e, cbc, "secrets/a/1", "secrets/a/\x1b[2J")
	store(t, e, identity, "secrets/a/plain", "pods/a/1", "healthy")
	backup := filepath.Join(t.TempDir(), "backup.db")
	e.Snapshot(backup)
	good := "--config=" + testenv.WriteFile(t, "good.yaml", configText("secrets", gcm, cbc, identity))
	bad := "--config=" + testenv.WriteFile(t, "bad.yaml", configText("secrets", gcm, identity))
	live := e.Flags()[0]

	state := filepath.Join(t.TempDir(), "my state")
	if err := os.MkdirAll(filepath.Join(state, "archive"), 0o700); err != nil {
		t.Fatal(err)
	}
	right := configText("secrets", cbc)
	for _, data := range []string{right, "not: a config", configText("secrets", static(config.AESCBC, "old", "namesake"))} {
		name := strings.TrimPrefix(config.Hash([]byte(data)), "sha256:") + ".yaml"
		if err := os.WriteFile(filepath.Join(state, "archive", name), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	hash := strings.TrimPrefix(config.Hash([]byte(right)), "sha256:")[:12]

	expect := func(status int, args []string, want ...string) string {
		t.Helper()
		stdout, stderr, got := testenv.Run(t, append([]string{"scan"}, args...)...)
		all := strings.Join(strings.Fields(stdout+stderr), " ")
		missing := slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(all, s) })
		if got != status || missing || strings.Contains(all, "\x1b") || strings.Contains(all, "top secret") {
			t.Errorf("scan %q: status %d, want %d and %q in:\n%s%s", args, got, status, want, stdout, stderr)
		}
		return stdout
	}
	expect(0, []string{good, live}, "secrets aescbc/old 2 0", "secrets aesgcm/new 0 0 write key, unused",
		"Stored in plaintext: 1 Secret", "/registry/healthy", "(all others) identity 1", "reads everything")
	expect(1, []string{bad, live}, "secrets aescbc/old 2 2 not in the config", "secrets a/1 (aescbc/old)", "cannot read 2 of 4 objects")
	expect(1, []string{bad, "--snapshot", backup, "--state-dir", state},
		"Archived config "+hash+" reads 2 of them", "keyturn history "+hash+" --write", "'"+state+"'")
	expect(0, []string{"--no-decrypt", live}, "secrets aescbc/old 2 -", "Nothing was decrypted")
	expect(3, []string{good, live, "--etcd-prefix=/wrong"}, "--etcd-prefix")
	expect(3, []string{good, "--etcd-servers=http://" + testenv.Addr(t), "--etcd-timeout=200ms"}, "did not answer")
	expect(1, []string{good, "--snapshot", strings.TrimPrefix(good, "--config=")}, "not an etcd snapshot")
	expect(3, []string{good, "--snapshot", backup + ".missing"}, "no such file")
	expect(2, []string{live}, "--config is required")
	expect(2, []string{good, live, "--snapshot", backup}, "either")
	expect(2, []string{good, live, "--resource=secret"}, "no resource")

	var result Result
	if err := json.Unmarshal([]byte(expect(1, []string{bad, live, "--resource=secrets", "-o", "json"})), &result); err != nil {
		t.Fatal(err)
	}
	wantUsage(t, result.Usage, "identity 1 0", "secrets aescbc/old 2 2", "secrets identity 1 0")

	store(t, e, cbc, "gadgets/a/1")
	expect(3, []string{good, live}, "Could not tell for 1 encrypted value")
}
