package recovery

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

type files = map[string][]byte

func readSnapshot(t *testing.T, e *testenv.Etcd) []byte {
	data, err := os.ReadFile(snapshot(t, e))
	fx.Must(t, err)
	return data
}

func zstandard(t *testing.T, data []byte) []byte {
	return fx.Written(t, data, func(w io.Writer) (*zstd.Encoder, error) { return zstd.NewWriter(w) })
}

// finish runs a command that must end with a given exit status, and returns all that it printed.
func finish(t *testing.T, exit int, cmd *exec.Cmd) string {
	t.Helper()
	p := testenv.StartCommand(t, cmd)
	fx.Equal(t, "exit status of "+cmd.String(), p.Wait(), exit)
	return p.Output()
}

func TestBackupsAsTheyAre(t *testing.T) {
	t.Parallel()
	const (
		name     = "aescbckey-2026-01-02T03:04:05Z" // as k3s names a key
		password = "value: aHVudGVyMg=="
		wanted   = "secrets/default/db"
	)
	keys := fx.File(fx.Static("aescbc", name))
	configPath := testenv.WriteFile(t, "config.yaml", keys)
	withConfig := "--config=" + configPath
	api := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: configPath, Flags: []string{"--etcd-prefix=/kubernetes.io"}})
	fx.Must(t, api.PutSecret("default", "db", "first"))
	fx.Must(t, api.PutSecret("default", "db", "hunter2"))
	fx.Must(t, api.PutSecret("default", "dropped", "hunter2"))
	api.MustDo(http.MethodDelete, "/api/v1/namespaces/default/secrets/dropped", "")
	api.MustDo(http.MethodPost, "/api/v1/namespaces", `metadata: {name: secrets}`)
	api.MustDo(http.MethodPost, "/api/v1/namespaces/secrets/configmaps", `metadata: {name: secrets}`)
	api.Kill()
	e := api.Etcd
	db := readSnapshot(t, e)
	file := func(data []byte) string { return testenv.WriteFile(t, "backup", data) }
	backup := "--snapshot=" + file(db)

	t.Run("wrappings", func(t *testing.T) {
		key, err := age.GenerateX25519Identity() //nolint:staticcheck // users have such keys
		fx.Must(t, err)
		sealed := file(fx.Seal(t, zstandard(t, db), key.Recipient()))
		two := file(fx.Zip(t, files{"monday/db": db[:8192], "tuesday/db": db}))
		for _, args := range [][]string{
			{"--snapshot", file(fx.Gzip(t, db)), withConfig},
			{"--snapshot", file(fx.Gzip(t, fx.Tar(t, files{"db": db, "static.tar.gz": fx.Gzip(t, fx.Tar(t, files{"enc": []byte(keys)}))})))},
			{"--snapshot", sealed, withConfig, "--keys-from", file([]byte(key.String()))},
			{"--snapshot", two, "--snapshot-entry=tuesday/db", withConfig},
		} {
			stdout, _ := keyturn(t, 0, slices.Concat([]string{"extract", wanted}, args)...)
			fx.Contains(t, stdout, password)
			stdout, _ = keyturn(t, 0, slices.Concat([]string{"scan"}, args)...)
			fx.Contains(t, stdout, "reads everything", "prefix in etcd is /kubernetes.io/", "etcd will restore it")
			fx.Equal(t, "another prefix is claimed", strings.Contains(stdout, "Not read"), false)
		}
		piped := exec.Command(testenv.Keyturn(t), "extract", wanted, "--snapshot=-", withConfig)
		piped.Stdin = bytes.NewReader(fx.Gzip(t, db))
		fx.Contains(t, finish(t, 0, piped), password)

		fifo := filepath.Join(t.TempDir(), "fifo")
		fx.Must(t, syscall.Mkfifo(fifo, 0o600))
		for _, c := range []struct {
			exit       int
			path, says string
		}{
			{3, two, "2 snapshots:\n  monday/db\n  tuesday/db\n  hint: choose one with --snapshot-entry"},
			{3, sealed, "name the private age or SSH key"},
			{1, file(fx.Tar(t, files{"notes": []byte("hello")})), "not an etcd snapshot"},
			{1, fifo, "not an etcd snapshot"},
			{1, t.TempDir(), "not an etcd snapshot"},
		} {
			_, stderr := keyturn(t, c.exit, "extract", wanted, "--snapshot", c.path, withConfig)
			fx.Contains(t, stderr, c.says)
		}
	})

	t.Run("bombs", func(t *testing.T) {
		nested := db
		for range 100 {
			nested = fx.Gzip(t, nested)
		}
		// Frames can follow one another, so this expands to 64 GiB.
		endless := slices.Concat(zstandard(t, db), bytes.Repeat(zstandard(t, make([]byte, 64<<20)), 1024))
		for says, data := range map[string][]byte{"more than 8 wrappings": nested, "expands more than 200 times": endless} {
			// The caps are 512 MiB of data, 20 s of CPU, and 1 GiB (in blocks of 512 bytes) for a file.
			capped := exec.Command("sh", "-c", `ulimit -d 524288 && ulimit -t 20 && ulimit -f 2097152 && exec "$@"`, "sh",
				testenv.Keyturn(t), "extract", wanted, withConfig, "--snapshot", file(data))
			capped.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
			fx.Contains(t, finish(t, 3, capped), says)
		}
		_, stderr := keyturn(t, 3, "scan", withConfig, "--snapshot", file(fx.Gzip(t, db)), "--max-unpacked=16Ki")
		fx.Contains(t, stderr, "--max-unpacked")
	})

	t.Run("keys under other names", func(t *testing.T) {
		renamed := file([]byte(strings.NewReplacer(name, "key1", "secrets", "pods").Replace(keys)))
		talos := file([]byte("cluster:\n  aescbcEncryptionSecret: " + fx.Secret(name)))
		for source, place := range map[string]string{renamed: "the secret of aescbc/key1 in " + renamed, talos: "the secret in " + talos + ", line 2"} {
			stdout, stderr := keyturn(t, 0, "extract", wanted, backup, "--keys-from", source)
			fx.Contains(t, stdout, password)
			fx.Contains(t, stderr, place, "as aescbc/"+name+".")
			stdout, _ = keyturn(t, 1, "scan", backup, "--keys-from", source)
			fx.Contains(t, stdout, place, "as aescbc/"+name+".", "read all of those")
			fx.Equal(t, "a key is shown", strings.Contains(stdout+stderr, fx.Secret(name)[:16]), false)
		}
	})

	t.Run("on a member", func(t *testing.T) {
		// Root's state directory is not the test's to write, so it runs as another user.
		home := t.TempDir()
		archived := statedir.OpenArchive(filepath.Join(home, "keyturn")).Path(config.Hash([]byte(keys)))
		fx.Must(t, os.MkdirAll(filepath.Dir(archived), 0o700))
		fx.Must(t, os.WriteFile(archived, []byte(keys), 0o600))
		cmd := exec.Command(testenv.Keyturn(t), "extract", wanted, backup)
		cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+home)
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, Size: 1}}}
		}
		fx.Contains(t, finish(t, 0, cmd), password, archived)
	})

	t.Run("damage", func(t *testing.T) {
		bare := file(db[:len(db)-32])
		stdout, _ := keyturn(t, 0, "scan", withConfig, "--snapshot", bare)
		fx.Contains(t, stdout, "only with --skip-hash-check")
		restore := func(exit int, args ...string) {
			finish(t, exit, exec.Command(testenv.Tool(t, "etcdutl"), slices.Concat([]string{"snapshot", "restore", "--data-dir", t.TempDir() + "/data"}, args)...))
		}
		restore(1, bare)
		restore(0, bare, "--skip-hash-check")

		mismatched := slices.Clone(db)
		mismatched[len(db)-1] ^= 1
		compressed := fx.Gzip(t, append(slices.Clone(db[:len(db)-32]), make([]byte, 1<<20)...))
		for says, data := range map[string][]byte{"does not match its checksum": mismatched, "does not unpack whole": compressed[:len(compressed)-100]} {
			damaged := "--snapshot=" + file(data)
			_, stderr := keyturn(t, 1, "extract", wanted, withConfig, damaged)
			fx.Contains(t, stderr, says, "--salvage")
			stdout, stderr := keyturn(t, 0, "extract", wanted, withConfig, damaged, "--salvage")
			fx.Contains(t, stdout+stderr, password, "Do not restore", "have no checksum")
			stdout, _ = keyturn(t, 1, "scan", withConfig, damaged, "--salvage")
			fx.Contains(t, stdout, "reads everything", "Do not restore")
		}
	})

	t.Run("the past", func(t *testing.T) {
		_, stderr := keyturn(t, 1, "extract", "secrets/default/dropped", withConfig, backup)
		fx.Contains(t, stderr, "was deleted", "--deleted")
		stdout, _ := keyturn(t, 0, "extract", "all/default", withConfig, backup, "--deleted")
		fx.Contains(t, stdout, "name: dropped", password)
		fx.Equal(t, "deleted objects", strings.Count(stdout, "\nkind: "), 1)

		list, _ := keyturn(t, 0, "extract", "--list", backup)
		rows := regexp.MustCompile(`(?m)^secrets/default/(\w+) +(\d+) +(\w+) +aescbc/`+name+`$`).FindAllStringSubmatch(list, -1)
		fx.Equal(t, "rows of Secrets in\n"+list, len(rows), 3)
		fx.Equal(t, "their states", rows[0][3]+" "+rows[1][3]+" "+rows[2][3], "replaced current deleted")
		stdout, _ = keyturn(t, 0, "extract", "secrets", withConfig, backup, "--revision", rows[0][2], "--verbatim")
		fx.Contains(t, stdout, "value: Zmlyc3Q=", "uid: ")
		fx.Equal(t, "objects at that revision", strings.Count(stdout, "\nkind: "), 1)
		keyturn(t, 1, "extract", "secrets", withConfig, backup, "--revision=99999")
		stdout, _ = keyturn(t, 0, "extract", "secrets", "--list", "--deleted", backup, "-o", "json")
		var version struct{ Name, State string }
		fx.Must(t, json.Unmarshal([]byte(stdout), &version))
		fx.Equal(t, "the deleted one", version.Name+" "+version.State, "dropped deleted")

		e.Compact()
		_, stderr = keyturn(t, 1, "extract", wanted, withConfig, "--snapshot", snapshot(t, e), "--revision", rows[0][2])
		fx.Contains(t, stderr, "goes back to revision")
	})

	t.Run("other prefixes", func(t *testing.T) {
		stored := e.Get("/kubernetes.io/" + wanted)
		e.Put("/openshift.io/routes/default/web", stored)
		e.Put("/calico/ipam/v2/host/a", []byte(`{"state": "confirmed"}`))
		openshift := "--snapshot=" + snapshot(t, e)
		stdout, _ := keyturn(t, 3, "scan", withConfig, openshift)
		fx.Contains(t, stdout, "Not read: 1 object (1 encrypted) under /openshift.io/")
		fx.Equal(t, "other prefixes", strings.Count(stdout, "Not read"), 1)
		keyturn(t, 0, "scan", withConfig, openshift, "--etcd-prefix=/kubernetes.io")

		e.Put("/tenants/b/"+wanted, stored)
		shared := "--snapshot=" + snapshot(t, e)
		_, stderr := keyturn(t, 3, "extract", wanted, withConfig, shared)
		fx.Contains(t, stderr, `several clusters, under ["/kubernetes.io/" "/tenants/b/"]`)
		stdout, stderr = keyturn(t, 0, "extract", wanted, withConfig, shared, "--etcd-prefix=/tenants/b")
		fx.Contains(t, stdout+stderr, password, "under /kubernetes.io/, of another cluster")
	})
}

func TestRemovingAnUnreadableSecret(t *testing.T) {
	t.Parallel()
	config := testenv.WriteFile(t, "config.yaml", fx.File(fx.Static("aesgcm", "k")))
	api := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: config, Flags: []string{"--feature-gates=AllowUnsafeMalformedObjectDeletion=true"}})
	const key = "/registry/secrets/default/stuck"
	advice := func(flags ...string) string {
		stdout, _ := keyturn(t, 1, slices.Concat([]string{"scan", "--config", config}, flags)...)
		_, command, _ := strings.Cut(stdout, "runs no finalizer:\n")
		command, _, _ = strings.Cut(command, "\n")
		return strings.TrimSpace(command)
	}
	api.Etcd.Put(key, []byte("k8s:enc:aesgcm:v1:k:"+strings.Repeat("damaged", 9)))
	_, err := api.Do(http.MethodDelete, "/api/v1/namespaces/default/secrets/stuck", "")
	fx.Equal(t, "an ordinary deletion fails", err != nil, true)
	fx.Equal(t, "with no server that can", advice(api.Etcd.Flags()...), "etcdctl --endpoints "+api.Etcd.Endpoints[0]+" del "+key)

	cmd := exec.Command("sh", "-c", advice(api.Flags()...))
	cmd.Env = []string{"PATH=" + filepath.Dir(testenv.Tool(t, "kubectl")), "KUBECONFIG=" + api.Kubeconfig, "HOME=" + t.TempDir()}
	finish(t, 0, cmd)
	fx.Equal(t, "what is left of it", len(api.Etcd.Get(key)), 0)
}
