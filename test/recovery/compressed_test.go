package recovery

import (
	"testing"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
)

// No server that compresses can be fetched yet, so the frames are made here.
func TestCompressedValues(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	text := fx.File(fx.Static("aescbc", "key1"), fx.Identity)
	config := "--config=" + testenv.WriteFile(t, "config.yaml", text)
	parsed, err := kms.Parse([]byte(text))
	fx.Must(t, err)
	keys, err := kms.Load(t.Context(), parsed)
	fx.Must(t, err)
	defer keys.Close()
	encrypt := func(path string, frame []byte) {
		stored, err := keys.TransformerForResource(fx.Secrets).TransformToStorage(t.Context(), frame, value.DefaultContext(path))
		fx.Must(t, err)
		e.Put(path, stored)
	}
	e.LoadSecrets(testenv.Secrets{Count: 2, Size: 3})
	const first, second = "/registry/secrets/default/secret-000000", "/registry/secrets/default/secret-000001"
	encrypt(first, fx.Compressed(e.Get(first)))
	e.Put(second, fx.Compressed(e.Get(second)))

	for _, depth := range []string{"--no-decrypt=false", "--no-decrypt"} {
		stdout, _ := keyturn(t, 0, "scan", config, e.Flags()[0], depth)
		fx.Contains(t, stdout, "Stored in plaintext: 1 Secret")
	}
	stdout, _ := keyturn(t, 0, "extract", "secrets", config, "--snapshot", snapshot(t, e))
	fx.Contains(t, stdout, "secret-000000", "secret-000001", "value: eHh4")

	encrypt(first, fx.Frame(7, []byte("from the future")))
	_, stderr := keyturn(t, 3, "scan", config, e.Flags()[0])
	fx.Contains(t, stderr, first, "algorithm 7", "newer")
	e.Put("/registry/secrets/default/a", fx.Frame(7, []byte("from the future")))
	stdout, stderr = keyturn(t, 3, "extract", "secrets", config, "--snapshot", snapshot(t, e))
	fx.Contains(t, stdout, "secret-000001")
	fx.Contains(t, stderr, "could not extract 2 objects", "algorithm 7", "newer")
}
