// Package kine runs keyturn beside a real kube-apiserver whose store is kine, on SQLite.
// PostgreSQL is behind the build tag "soak".
package kine

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

const value = "a value that was once stored in the clear"

func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

// rowsWith describes the rows of a running kine that have some bytes in their value or their old value.
func rowsWith(t *testing.T, store *testenv.Etcd, part string) (rows []string) {
	t.Helper()
	conn, err := sqlite3.OpenFlags(store.SQLite(), sqlite3.OPEN_READONLY)
	fx.Must(t, err)
	defer func() { _ = conn.Close() }()
	query, _, err := conn.Prepare(`SELECT format('%s at %d after %d, deleted %d;', name, id, prev_revision, deleted) FROM kine
		WHERE instr(value, ?1) OR instr(old_value, ?1)`)
	fx.Must(t, err)
	defer func() { _ = query.Close() }()
	fx.Must(t, query.BindBlob(1, []byte(part)))
	for query.Step() {
		rows = append(rows, query.ColumnText(0))
	}
	fx.Must(t, query.Err())
	return rows
}

func wantNoRowWith(t *testing.T, store *testenv.Etcd, part string) {
	t.Helper()
	if rows := rowsWith(t, store, part); len(rows) > 0 {
		t.Fatalf("with the scrub at %s, %q is still in %s", store.Get("/keyturn/records/registry#scrub"), part, rows)
	}
}

// objects returns all that the API server shows under some paths, but for resourceVersions.
func objects(t *testing.T, api *testenv.APIServer, paths ...string) (all string) {
	for _, path := range paths {
		var list struct{ Items []map[string]any }
		fx.Must(t, json.Unmarshal(api.MustDo(http.MethodGet, path, ""), &list))
		for _, item := range list.Items {
			delete(item["metadata"].(map[string]any), "resourceVersion")
			all += fmt.Sprintln(item)
		}
	}
	return all
}

func hurry(t *testing.T, m *rig.Machine, args ...string) {
	t.Helper()
	command := testenv.Start(t, testenv.Keyturn(t), append(args, "--state-dir", m.StateDir)...)
	rig.Hurry(nil, []*rig.Machine{m}, func(*rig.Machine) bool { return command.Exited() })
	fx.Equal(t, "exit status after "+command.Output(), command.Wait(), 0)
}

// copyDatabase copies the files of a kine that was killed, as a disk's snapshot would.
func copyDatabase(t *testing.T, store *testenv.Etcd) (path string, files map[string][]byte) {
	dir := t.TempDir()
	files = map[string][]byte{}
	for _, suffix := range []string{"", "-wal"} {
		data, err := os.ReadFile(store.SQLite() + suffix)
		fx.Must(t, err)
		files["state.db"+suffix] = data
		fx.Must(t, os.WriteFile(filepath.Join(dir, "state.db"+suffix), data, 0o600))
	}
	return filepath.Join(dir, "state.db"), files
}

func expect(t *testing.T, exit int, args ...string) string {
	t.Helper()
	stdout, stderr, got := testenv.Run(t, args...)
	fx.Equal(t, fmt.Sprint("exit status of ", args, " after ", stderr, stdout), got, exit)
	return stderr + stdout
}

// rebuild follows what "keyturn recover" says to do on a machine that has nothing.
func rebuild(t *testing.T, backup, private string) {
	store := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true})
	store.Kill()
	m := rig.NewMachine(t, "rebuilt").WithAPIServer(testenv.APIServerOptions{Etcd: store})
	stdout, stderr, exit := m.Keyturn("recover", "--snapshot", backup, "--keys-from", private, "--recovery-key", private+".pub", "--config", m.Source, "--apply", "-o", "json")
	fx.Equal(t, "exit status after "+stderr+stdout, exit, 0)
	var plan struct{ Next []struct{ Commands []string } }
	fx.Must(t, json.Unmarshal([]byte(stdout), &plan))
	restore := exec.Command("sh", "-ec", strings.Join(plan.Next[0].Commands, "\n"))
	restore.Env = append(os.Environ(), "DB="+store.SQLite())
	fx.Equal(t, "exit status of the restore", testenv.StartCommand(t, restore).Wait(), 0)
	store.Start()
	m.Seed(m.SourceText())
	m.API.Start()
	m.StartDaemon()
	fx.Equal(t, "members", len(m.AwaitInSync().Members), 1)
	got, err := m.API.GetSecret("default", "last")
	fx.Must(t, err)
	fx.Equal(t, "the last Secret", got, "only in the log")
}

func TestTheLifeOfACluster(t *testing.T) {
	t.Parallel()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true, Socket: true, TLS: true})
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Etcd: store, Flags: []string{"--etcd-compaction-interval=2s"}})
	m.Unasked = true
	one := []*rig.Machine{m}

	// keyturn starts before kine does, on a cluster that is new.
	store.Kill()
	m.Deliver(fx.File(fx.Identity))
	m.StartDaemon()
	store.Start()
	m.Await("a published file", func(s status.Status) bool { return s.PublishedHash != "" })
	m.API.Start()
	for i := range 19 {
		fx.Must(t, m.API.PutSecret("default", testenv.SecretName(i), value))
	}
	before := objects(t, m.API, "/api/v1/secrets")
	fx.Equal(t, "whether rows have the value", len(rowsWith(t, store, value)) >= 19, true)

	m.Deliver(aescbc("first"))
	rig.Hurry(nil, one, rig.InSync)
	m.AwaitCondition(status.Encrypted, status.True)
	wantNoRowWith(t, store, value)
	fx.Equal(t, "the Secrets", objects(t, m.API, "/api/v1/secrets"), before)
	m.Expect(0, "report")
	preflight := strings.Join(strings.Fields(m.Expect(0, "preflight")), " ")
	fx.Contains(t, preflight, "skipped EtcdHealth kine has no", "skipped EtcdQuota kine has no", "passed EtcdAccess")

	hurry(t, m, "rotate", "--keep=0")
	key := m.PublishedKeys("secrets")
	fx.Contains(t, string(store.Get("/registry/secrets/default/"+testenv.SecretName(1))), strings.TrimPrefix(key, "aescbc/"))

	source := m.SourceText()
	destructive := strings.Replace(aescbc("other"), "other", strings.TrimPrefix(key, "aescbc/"), 1)
	m.Expect(1, "check", testenv.WriteFile(t, "edit.yaml", destructive))
	m.Deliver(destructive)
	m.Await("the refusal", func(s status.Status) bool { return s.Phase == status.Refused })
	fx.Equal(t, "whether the published file is as it was", m.PublishedText() == source, true)
	m.Deliver(source)
	m.AwaitInSync()

	// The rows keep the replaced key's ciphertext, which matters once that key has leaked.
	fx.Equal(t, "whether rows have the first key", len(rowsWith(t, store, ":v1:first:")) >= 19, true)
	hurry(t, m, "rotate", "--revoke")
	m.AwaitCondition(status.Encrypted, status.True)
	wantNoRowWith(t, store, ":v1:"+strings.TrimPrefix(key, "aescbc/")+":")
	wantNoRowWith(t, store, ":v1:first:")

	fx.Must(t, m.API.PutSecret("default", "last", "only in the log"))
	fx.Contains(t, expect(t, 3, "scan", "--snapshot", store.SQLite(), "--config", m.Source), "a running kine")
	m.Daemon.Stop()
	m.API.Kill()
	store.Kill()
	t.Run("a copy opens with the recovery key alone", func(t *testing.T) {
		private, _ := m.RecoveryKey()
		path, files := copyDatabase(t, store)
		archive := testenv.WriteFile(t, "db.tar.gz", fx.Gzip(t, fx.Tar(t, files)))
		for _, backup := range []string{path, archive} {
			fx.Contains(t, expect(t, 0, "scan", "--snapshot", backup, "--keys-from", private), "with its write-ahead log")
			fx.Contains(t, expect(t, 0, "extract", "--snapshot", backup, "--keys-from", private, "secrets/default/last"), base64.StdEncoding.EncodeToString([]byte("only in the log")))
		}
		rebuild(t, archive, private)
		entries, err := os.ReadDir(filepath.Dir(path))
		fx.Must(t, err)
		for _, entry := range entries {
			data, err := os.ReadFile(filepath.Join(filepath.Dir(path), entry.Name()))
			fx.Must(t, err)
			fx.Equal(t, "whether "+entry.Name()+" is as it was", files[entry.Name()] != nil && bytes.Equal(data, files[entry.Name()]), true)
		}
	})

	store.Start()
	t.Run("a move to etcd drops the records, and they are put back", func(t *testing.T) {
		moved := testenv.StartEtcd(t, testenv.EtcdOptions{})
		all, err := store.Client.Get(t.Context(), "/registry/", clientv3.WithPrefix())
		fx.Must(t, err)
		for _, kv := range all.Kvs {
			moved.Put(string(kv.Key), kv.Value)
		}
		records := func(of *testenv.Etcd, dir string) int64 {
			resp, err := of.Client.Get(t.Context(), "/keyturn/"+dir, clientv3.WithPrefix(), clientv3.WithCountOnly())
			fx.Must(t, err)
			return resp.Count
		}
		onEtcd := func(args []string) (kept []string) {
			for _, arg := range args {
				if !strings.HasPrefix(arg, "--etcd-") {
					kept = append(kept, arg)
				}
			}
			return append(kept, moved.Flags()...)
		}
		m.Flags, m.API.Args = onEtcd(m.Flags), onEtcd(m.API.Args)
		m.API.Start()
		m.StartDaemon()
		m.AwaitInSync()
		for _, dir := range []string{"ledger/", "records/registry#sealed/", "records/registry#revoked/", "records/registry#ages"} {
			testenv.Eventually(t, func() error {
				if got, want := records(moved, dir), records(store, dir); got != want || want == 0 {
					return fmt.Errorf("%s has %d records, and had %d", dir, got, want)
				}
				return nil
			})
		}
		m.AwaitCondition(status.Recoverable, status.True)
	})
}
