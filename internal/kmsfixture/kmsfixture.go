// Package kmsfixture makes the configs and plugins that the tests of the
// public packages share.
package kmsfixture

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

// Header starts a config, and Identity is a provider for Block.
const (
	Header   = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	Identity = "  - identity: {}\n"
)

// Secrets is the resource that File encrypts, and Path the etcd key of one.
var (
	Secrets = schema.GroupResource{Resource: "secrets"}
	Path    = value.DefaultContext("/registry/secrets/default/test")
)

// File returns a config that gives these providers to secrets.
func File(providers ...string) string { return Header + Block("secrets", providers...) }

// Block returns one item of a config's resources.
func Block(resource string, providers ...string) string {
	return fmt.Sprintf("- resources: [%q]\n  providers:\n%s", resource, strings.Join(providers, ""))
}

// Secret returns the secret that Static gives to a key of this name.
func Secret(name string) string {
	sum := sha256.Sum256([]byte(name))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// Static returns an aescbc, aesgcm or secretbox provider.
func Static(provider string, names ...string) string {
	s := "  - " + provider + ":\n      keys:\n"
	for _, name := range names {
		s += fmt.Sprintf("      - name: %q\n        secret: %s\n", name, Secret(name))
	}
	return s
}

// KMS returns a KMS provider. version is "v1" or "v2".
func KMS(version, name string, p *kmstest.Plugin, timeout time.Duration) string {
	return fmt.Sprintf("  - kms: {apiVersion: %s, name: %q, endpoint: %q, timeout: %s}\n", version, name, p.Endpoint(), timeout)
}

// Plugin starts a plugin with a key of its own, which stops with the test.
func Plugin(t testing.TB) *kmstest.Plugin {
	t.Helper()
	p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms.sock")})
	Must(t, err)
	t.Cleanup(p.Stop)
	return p
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write stores "hello" as a Secret, checks that it reads back, and returns
// the stored form.
func Write(t testing.TB, transformers value.ResourceTransformers) []byte {
	t.Helper()
	transformer := transformers.TransformerForResource(Secrets)
	stored, err := transformer.TransformToStorage(t.Context(), []byte("hello"), Path)
	Must(t, err)
	plain, _, err := transformer.TransformFromStorage(t.Context(), stored, Path)
	if err != nil || string(plain) != "hello" {
		t.Fatalf("read back %q, %v", plain, err)
	}
	return stored
}
