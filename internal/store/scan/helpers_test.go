package scan

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage/value"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

const (
	identity = `{"identity": {}}`
	object   = `{"apiVersion": "v1", "kind": "Thing", "data": "top secret"}`
)

// static returns a provider with one key, whose secret is made from seed.
func static(provider config.Provider, name, seed string) string {
	secret := sha256.Sum256([]byte(seed))
	quoted, _ := json.Marshal(name)
	return fmt.Sprintf(`{%q: {"keys": [{"name": %s, "secret": %q}]}}`, provider, quoted, base64.StdEncoding.EncodeToString(secret[:]))
}

func remote(version, name string, p *kmstest.Plugin) string {
	return fmt.Sprintf(`{"kms": {"apiVersion": %q, "name": %q, "endpoint": %q, "timeout": "30s"}}`, version, name, p.Endpoint())
}

func configText(resource string, providers ...string) string {
	return fmt.Sprintf(`{"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1",
		"resources": [{"resources": [%q], "providers": [%s]}]}`+"\n", resource, strings.Join(providers, ","))
}

func parse(t testing.TB, resource string, providers ...string) *config.File {
	t.Helper()
	file, err := config.Parse([]byte(configText(resource, providers...)))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func startPlugin(t *testing.T) *kmstest.Plugin {
	t.Helper()
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.KMSv1, true)
	p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return p
}

// upstream returns the transformer that an API server would use for Secrets.
func upstream(t *testing.T, providers ...string) value.Transformer {
	t.Helper()
	set, err := kms.Load(t.Context(), (*kms.Config)(parse(t, "secrets", providers...)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(set.Close)
	return set.TransformerForResource(schema.GroupResource{Resource: "secrets"})
}

func seal(t *testing.T, with value.Transformer, path, plain string) []byte {
	t.Helper()
	stored, err := with.TransformToStorage(t.Context(), []byte(plain), value.DefaultContext(path))
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

// store writes an object at each path below /registry/, as an API server with
// this provider would.
func store(t *testing.T, e *testenv.Etcd, provider string, paths ...string) {
	t.Helper()
	with := upstream(t, provider)
	for _, path := range paths {
		e.Put("/registry/"+path, seal(t, with, "/registry/"+path, object))
	}
}

func load(t *testing.T, e *testenv.Etcd, provider string, batch testenv.Secrets) {
	t.Helper()
	batch.EncryptionConfig = testenv.WriteFile(t, "config.yaml", configText("secrets", provider))
	e.LoadSecrets(batch)
}

func mustRun(t *testing.T, src Source, opts Options) *Result {
	t.Helper()
	opts.Timeout = testenv.Patience
	result, err := Run(t.Context(), src, opts)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// wantUsage compares rows written as "RESOURCE KEY [KEYID] OBJECTS UNREADABLE".
func wantUsage(t *testing.T, usage []Usage, want ...string) {
	t.Helper()
	var got []string
	for _, u := range usage {
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(u.Resource, u.Key, u.KeyID, u.Objects, u.Unreadable)), " "))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("usage (-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, result *Result, err error, parts ...string) {
	t.Helper()
	if err == nil || result != nil {
		t.Fatalf("got %+v, %v; want only an error", result, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q does not mention %q", err, part)
		}
	}
}

// withEtcd runs subtests one after another on one etcd, emptied for each.
func withEtcd(t *testing.T, e *testenv.Etcd) (src Source, run func(string, func(*testing.T))) {
	return Etcd(e.Dial()), func(name string, test func(*testing.T)) {
		e.DeletePrefix("/")
		t.Run(name, test)
	}
}
