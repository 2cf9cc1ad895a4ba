package recovery

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// content returns what a user wrote of an object, as a server has it.
func content(t *testing.T, api *testenv.APIServer, path string) map[string]any {
	t.Helper()
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(api.MustDo(http.MethodGet, path, "")))
	decoder.UseNumber()
	fx.Must(t, decoder.Decode(&object))
	metadata := object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	object["metadata"] = []any{metadata["name"], metadata["namespace"], metadata["labels"], annotations["note"]}
	return object
}

func TestLosingEveryMachine(t *testing.T) {
	t.Parallel()
	plugin := fx.Plugin(t)
	const gate = "--feature-gates=KMSv1=true"
	right := fx.Header + fx.Block("secrets", fx.Static("aescbc", "key1")) +
		fx.Block("configmaps", fx.Static("aesgcm", "gcm")) +
		fx.Block("widgets.shop.example", fx.Static("secretbox", "box")) +
		fx.Block("deployments.apps", fx.KMS("v2", "two", plugin, time.Minute)) +
		fx.Block("roles.rbac.authorization.k8s.io", fx.KMS("v1", "one", plugin, time.Minute))
	lost := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: testenv.WriteFile(t, "config.yaml", right), Flags: []string{gate}})
	defineWidgets(t, lost)

	const metadata = `"metadata": {"name": "db", "labels": {"on": "no"}, "annotations": {"note": "0123\n\u001b[2J: é"},
		"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"}]}`
	objects := []struct{ resource, path, body string }{
		{"secrets", "/api/v1/namespaces/default/secrets", `"type": "shop.example/login", "immutable": true, "data": {"binary": "AP8KIA==", "empty": "", "1e3": "eWVz"}`},
		{"configmaps", "/api/v1/namespaces/default/configmaps", `"data": {"y": "~", "lines": " a\r\n\tb \n\n", "date": "2026-01-02"}`},
		{"widgets.shop.example", widgets, `"apiVersion": "shop.example/v1", "kind": "Widget", "spec": {"big": 9007199254740993, "half": 0.5, "list": []}`},
		{"deployments.apps", "/apis/apps/v1/namespaces/default/deployments", `"spec": {"selector": {"matchLabels": {"a": "b"}},
			"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i", "resources": {"limits": {"cpu": "100m"}}}]}}}`},
		{"roles.rbac.authorization.k8s.io", "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles", `"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]`},
	}
	want := map[string]map[string]any{}
	for _, o := range objects {
		lost.MustDo(http.MethodPost, o.path, "{"+metadata+","+o.body+"}")
		want[o.path] = content(t, lost, o.path+"/db")
	}
	fx.Must(t, lost.PutSecret("default", "db2", "two"))
	fx.Must(t, lost.PutSecret("kube-system", "db", "three"))
	backup := "--snapshot=" + snapshot(t, lost.Etcd)
	lost.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", fx.File(fx.Static("aescbc", "lost"))), Count: 1})
	mixed := "--snapshot=" + snapshot(t, lost.Etcd)
	lost.Kill()
	lost.Etcd.Kill()

	disk := t.TempDir()
	for name, data := range map[string]string{
		"a-namesake.yaml":    strings.ReplaceAll(right, fx.Secret("key1"), fx.Secret("another")),
		"b-partial.yaml":     fx.File(fx.Static("aescbc", "key1")),
		"deep/down/enc.orig": right,
		"broken.yaml":        strings.Replace(right, "providers", "providers: [", 1),
		"notes.txt":          "hello",
		"large.img":          strings.Repeat("\x00", 2<<20),
	} {
		fx.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(disk, name)), 0o700))
		fx.Must(t, os.WriteFile(filepath.Join(disk, name), []byte(data), 0o600))
	}
	fx.Must(t, syscall.Mkfifo(filepath.Join(disk, "fifo"), 0o600))
	fx.Must(t, os.Symlink(disk, filepath.Join(disk, "loop")))
	keys := "--keys-from=" + disk

	t.Run("scan names the config", func(t *testing.T) {
		stdout, stderr := keyturn(t, 0, "scan", backup, keys, gate)
		fx.Contains(t, stdout, "Of 3 configs found, this reads the most: "+disk+"/deep/down/enc.orig", "were not searched")
		fx.Contains(t, stderr, "skipped "+disk+"/broken.yaml")
		fx.Equal(t, "warnings", strings.Count(stderr, "skipped"), 1)
		fx.Equal(t, "a key is shown", strings.Contains(stdout+stderr, fx.Secret("key1")[:16]), false)
		stdout, _ = keyturn(t, 1, "scan", backup, keys, gate, "--config", disk+"/b-partial.yaml")
		fx.Contains(t, stdout, "with its key secretbox/box")
		keyturn(t, 3, "scan", backup, "--keys-from", disk+"/notes.txt")
		keyturn(t, 3, "scan", backup, "--keys-from", disk+"/missing")
	})

	t.Run("an empty cluster gets the same objects", func(t *testing.T) {
		fresh := testenv.StartAPIServer(t, testenv.APIServerOptions{})
		defineWidgets(t, fresh)
		var documents []string
		for _, o := range objects {
			stdout, stderr := keyturn(t, 0, "extract", o.resource+"/default/db", backup, keys, gate)
			fx.Contains(t, stderr, "Read 1 object with", disk, "ownerReferences", "not encrypted")
			fx.Equal(t, "a raw escape is printed", strings.Contains(stdout, "\x1b"), false)
			documents = append(documents, stdout)
		}
		testenv.Eventually(t, func() error { _, err := fresh.Do(http.MethodGet, "/apis/shop.example/v1", ""); return err })
		kubectl(t, fresh, strings.Join(documents, "---\n"), "create", "-f", "-")
		for _, o := range objects {
			if diff := cmp.Diff(want[o.path], content(t, fresh, o.path+"/db")); diff != "" {
				t.Errorf("%s (-lost +restored):\n%s", o.resource, diff)
			}
		}
		all, _ := keyturn(t, 0, "extract", "secrets", backup, keys, gate, "-o", "json")
		kubectl(t, fresh, all, "apply", "-f", "-")
		value, err := fresh.GetSecret("kube-system", "db")
		fx.Must(t, err)
		fx.Equal(t, "a Secret of the whole resource", value, "three")
	})

	t.Run("selections and failures", func(t *testing.T) {
		partial := "--config=" + disk + "/b-partial.yaml"
		for _, c := range []struct {
			exit, printed int
			args          []string
			says          string
		}{
			{0, 2, []string{"secrets/default", backup, partial}, "Read 2 objects with aescbc/key1"},
			{0, 1, []string{"namespaces/default", backup}, "stored in plaintext"},
			{0, 1, []string{"customresourcedefinitions.apiextensions.k8s.io", backup}, "stored in plaintext"},
			{1, 2, []string{"secrets/default", mixed, partial}, "default/secret-000000: no config has a key that decrypts it (aescbc/lost)"},
			{1, 0, []string{"secrets/default/db", backup, gate, "--keys-from", disk + "/a-namesake.yaml"}, "no config has a key"},
			{1, 0, []string{"secrets/default/d", backup, partial}, "holds no secrets/default/d"},
			{0, 1, []string{"flowschemas.flowcontrol.apiserver.k8s.io/exempt", backup}, "stored in plaintext"},
			{2, 0, []string{"secret/default/db", backup}, `did you mean "secrets"`},
			{2, 0, []string{"secrets//db", backup}, "is not RESOURCE"},
			{2, 0, []string{"secrets", backup, "-o", "text"}, "yaml or json"},
			{3, 0, []string{"secrets", backup + ".missing"}, "no such file"},
			{3, 0, []string{"secrets", backup, "--etcd-prefix=/other"}, "--etcd-prefix"},
		} {
			stdout, stderr := keyturn(t, c.exit, slices.Concat([]string{"extract"}, c.args)...)
			fx.Contains(t, stderr, c.says)
			fx.Equal(t, "objects printed for "+c.args[0], strings.Count(stdout, "\nkind: "), c.printed)
		}
		// The shape of the JSON follows from what was asked for, and not from how much there is.
		for selection, want := range map[string]string{"secrets/kube-system": "List", "secrets/kube-system/db": "Secret", "namespaces/default": "Namespace"} {
			stdout, _ := keyturn(t, 0, "extract", selection, backup, partial, "-o", "json")
			var document struct{ Kind string }
			fx.Must(t, json.Unmarshal([]byte(stdout), &document))
			fx.Equal(t, "the kind of "+selection, document.Kind, want)
		}
		stdout, _ := keyturn(t, 1, "extract", "secrets/default/db", backup, "-o", "json")
		fx.Contains(t, stdout, `"error": "could not extract 1 object`, `"hint": "--config`)
		plugin.Stop()
		_, stderr := keyturn(t, 3, "extract", "deployments.apps", backup, keys, gate)
		fx.Contains(t, stderr, "is not working")
		keyturn(t, 3, "scan", backup, keys, gate)
	})
}
