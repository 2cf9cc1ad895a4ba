package check_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/command/check"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

const identity = "identity: {}"

func secretOf(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func static(provider, name, seed string) string {
	return fmt.Sprintf("%s: {keys: [{name: %s, secret: %q}]}", provider, name, secretOf(seed))
}

func cbc(name string) string { return static("aescbc", name, name) }

func vault(p *kmstest.Plugin) string {
	return fmt.Sprintf("kms: {apiVersion: v2, name: vault, endpoint: %q, timeout: 1m}", p.Endpoint())
}

func block(resources string, providers ...string) string {
	return fmt.Sprintf("- resources: [%q]\n  providers: [{%s}]\n", resources, strings.Join(providers, "}, {"))
}

func write(t *testing.T, blocks ...string) string {
	return testenv.WriteFile(t, "config.yaml", "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"+strings.Join(blocks, ""))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func startPlugin(t *testing.T, key string) *kmstest.Plugin {
	p := must(kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms"), Key: []byte(key)}))
	t.Cleanup(p.Stop)
	return p
}

// expect checks the verdict, and that the JSON form holds each text and no secret.
func expect(t *testing.T, opts check.Options, verdict status.Verdict, texts ...string) *check.Result {
	t.Helper()
	r := check.Run(t.Context(), opts)
	got := string(must(json.Marshal(r)))
	if r.Verdict != verdict || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) }) {
		t.Errorf("want %s with %q, got %s", verdict, texts, got)
	}
	if strings.Contains(got, secretOf("old")) || strings.Contains(got, secretOf("new")) {
		t.Errorf("a secret is shown: %s", got)
	}
	return r
}

func TestAgainstAnAPIServer(t *testing.T) {
	plugin, twin, other, dead := startPlugin(t, "one"), startPlugin(t, "one"), startPlugin(t, "two"), startPlugin(t, "one")
	dead.Stop()
	writer := static("secretbox", "new", "new")
	secrets, configMaps := block("secrets", writer, cbc("old"), cbc("unused")), block("configmaps", vault(plugin))
	live := write(t, secrets, configMaps)
	server := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: live})
	if err := server.PutSecret("default", "recent", "v"); err != nil {
		t.Fatal(err)
	}
	server.MustDo("POST", "/api/v1/namespaces/default/configmaps", `{"metadata": {"name": "settings"}}`)
	server.MustDo("POST", "/api/v1/namespaces/default/serviceaccounts", `{"metadata": {"name": "robot"}}`)
	server.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: write(t, block("secrets", cbc("old"))), Count: 41, Size: 10})
	base := check.Options{Current: must(config.Open(live)), Etcd: server.Etcd.Dial(), Hostname: "elsewhere"}
	with := func(blocks ...string) check.Options {
		opts := base
		opts.Path = write(t, blocks...)
		return opts
	}

	for name, c := range map[string]struct {
		blocks []string
		texts  []string
	}{
		"a used key dropped": {
			[]string{block("secrets", writer), configMaps},
			[]string{"41 objects (secrets) stored under aescbc/old", `"dropped":["aescbc/old","aescbc/unused"]`, `"kind":"rewrite"`, `"kind":"retire"`},
		},
		"a key regenerated under its old name": {
			[]string{block("secrets", writer, static("aescbc", "old", "again")), configMaps},
			[]string{"does not decrypt 41 objects", "KeyNameReused", `"steps":[]`},
		},
		"a key renamed": {
			[]string{block("secrets", writer, static("aescbc", "renamed", "old")), configMaps},
			[]string{"41 objects (secrets) stored under aescbc/old", `"added":["aescbc/renamed"]`},
		},
		"the old provider left out": {
			[]string{block("secrets", cbc("old"), cbc("unused")), configMaps},
			[]string{"1 object (secrets) stored under secretbox/new", `"promoted":["aescbc/old"]`},
		},
		"secrets removed from the resources": {
			[]string{configMaps},
			[]string{"41 objects (secrets)", "would store secrets unencrypted"},
		},
		"a resource added without identity": {
			[]string{secrets, configMaps, block("serviceaccounts", writer)},
			[]string{"1 object (serviceaccounts) stored unencrypted", `"kind":"promote"`},
		},
		"everything added without identity": {
			[]string{secrets, configMaps, block("*.*", writer)},
			[]string{"stored unencrypted would become unreadable"},
		},
		"an endpoint moved to a plugin with another key": {
			[]string{secrets, block("configmaps", vault(other))},
			[]string{"kms-v2/vault does not decrypt", `"moved":["kms-v2/vault"]`, `"steps":[]`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := with(c.blocks...)
			expect(t, opts, status.False, c.texts...)
			opts.Current = nil // the stored objects alone say no
			expect(t, opts, status.False)
		})
	}

	t.Run("yes", func(t *testing.T) {
		expect(t, with(secrets, configMaps), status.True, `"warnings":[]`)
		expect(t, with(block("secrets", writer, cbc("old")), configMaps), status.True,
			`"dropped":["aescbc/unused"]`, `{"resource":"secrets","key":"aescbc/old","objects":41,"unreadable":0}`)
		expect(t, with(block("secrets", cbc("next"), writer, cbc("old")), configMaps, block("*.*", writer, identity)), status.True)
		expect(t, with(secrets, block("configmaps", vault(twin))), status.True)
		if keys := must(server.Etcd.Client.Get(t.Context(), "/keyturn/ledger/registry")).Kvs; len(keys) > 0 {
			t.Errorf("a ledger was written: %s", keys[0].Value)
		}
	})

	t.Run("a write key with nothing stored under it yet", func(t *testing.T) {
		expect(t, with(secrets, configMaps, block("pods", writer)), status.False, "lacks identity (pods), which the API server is writing")
	})

	t.Run("the old plugin has gone", func(t *testing.T) {
		opts := with(secrets, configMaps)
		opts.Current = must(config.Open(write(t, secrets, block("configmaps", vault(dead)))))
		expect(t, opts, status.True)
		opts.Etcd = nil
		expect(t, opts, status.Unknown)
	})

	t.Run("a KMS outage", func(t *testing.T) {
		expect(t, with(secrets, block("configmaps", vault(dead))), status.Unknown, "KMSUnhealthy")
		twin.DenyDecrypt(true)
		defer twin.DenyDecrypt(false)
		expect(t, with(secrets, block("configmaps", vault(twin))), status.Unknown, "KMSUnhealthy")
	})

	t.Run("a custom resource with no CRD", func(t *testing.T) {
		opts := with(secrets, configMaps, block("widgets.example.com", writer, identity))
		expect(t, opts, status.True, "no such CustomResourceDefinition")
		server.MustDo("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "widgets.example.com"}, "spec": {
			"group": "example.com", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"},
			"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`)
		expect(t, opts, status.True, `"warnings":[]`)
	})

	t.Run("an object that is unreadable already", func(t *testing.T) {
		const path = "/registry/secrets/default/broken"
		defer server.Etcd.DeletePrefix(path)
		server.Etcd.Put(path, []byte("k8s:enc:aescbc:v1:unused:garbage"))
		opts := with(secrets, configMaps, "# edited\n")
		expect(t, opts, status.True, "neither the file nor the current config can read 1 object")
		expect(t, with(secrets, configMaps), status.False, "does not decrypt 1 object")
		expect(t, with(block("secrets", writer, cbc("old")), configMaps), status.False, "KeyInUse")
		opts.Current = nil
		expect(t, opts, status.False)
	})

	t.Run("the API server's own file, edited in place", func(t *testing.T) {
		for want, edited := range map[string]string{
			"no: 41 objects (secrets) stored under aescbc/old":  write(t, block("secrets", writer), configMaps),
			"what the API server is writing was not considered": live,
		} {
			manifest := testenv.WriteFile(t, "pod.yaml", fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {
  volumes: [{name: v, hostPath: {path: %q}}],
  containers: [{name: kube-apiserver, volumeMounts: [{name: v, mountPath: /enc}],
    command: [kube-apiserver, %q, --encryption-provider-config=/enc/config.yaml]}]}}`, filepath.Dir(edited), "--etcd-servers="+server.Etcd.Endpoints[0]))
			if stdout, stderr, _ := testenv.Run(t, "check", edited, "--apiserver-manifest", manifest); !strings.Contains(stdout, want) {
				t.Errorf("want %q, got %s%s", want, stdout, stderr)
			}
		}
	})

	t.Run("a path of no known resource", func(t *testing.T) {
		defer server.Etcd.DeletePrefix("/registry/novelties/")
		server.Etcd.Put("/registry/novelties/x", []byte("k8s:enc:aescbc:v1:unused:garbage"))
		expect(t, with(block("secrets", writer, cbc("old")), configMaps), status.Unknown, "/registry/novelties/x")
	})

	t.Run("the wrong prefix", func(t *testing.T) {
		stdout, stderr, status := testenv.Run(t, append(server.Etcd.Flags(), "check", live, "--etcd-prefix=/other")...)
		if status != 3 || !strings.Contains(stdout, `cannot tell: etcd holds nothing under "/other/"`) {
			t.Errorf("status %d: %s%s", status, stdout, stderr)
		}
	})

	t.Run("members", func(t *testing.T) { testMembers(t, server, with, writer, configMaps, plugin, other) })

	t.Run("etcd dies", func(t *testing.T) {
		server.Kill()
		opts, kill := with(secrets, configMaps), sync.OnceFunc(server.Etcd.Kill)
		opts.Timeout = 3 * time.Second
		opts.Progress = func(done, _ int64) {
			if done > 0 {
				kill()
			}
		}
		expect(t, opts, status.Unknown, "the scan was cut short")
		kill()
		expect(t, opts, status.Unknown, "EtcdUnavailable")
	})
}

func TestSampleConfigs(t *testing.T) {
	for dir, verdict := range map[string]status.Verdict{"accept": status.True, "refuse": status.False} {
		dir = filepath.Join("../../config/testdata", dir)
		for _, entry := range must(os.ReadDir(dir)) {
			expect(t, check.Options{Path: filepath.Join(dir, entry.Name()), Offline: true}, verdict)
		}
	}
}

func TestPluginsWithoutEtcd(t *testing.T) {
	current := must(config.Open(write(t, block("secrets", vault(startPlugin(t, "one"))))))
	other := startPlugin(t, "two")
	opts := check.Options{Path: write(t, block("secrets", vault(other))), Current: current, Offline: true}
	if expect(t, opts, status.Unknown); other.Calls() != (kmstest.Calls{}) {
		t.Errorf("an offline check made calls: %+v", other.Calls())
	}
	opts.Offline = false
	expect(t, opts, status.False, "cannot decrypt what the old one encrypts")
}
