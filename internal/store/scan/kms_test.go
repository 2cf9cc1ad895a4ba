package scan

import (
	"crypto/aes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestKMS(t *testing.T) {
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	src, run := withEtcd(t, e)

	run("v2 costs a call for each seed", func(t *testing.T) {
		p := startPlugin(t)
		provider := remote("v2", "vault", p)
		load(t, e, provider, testenv.Secrets{Count: 300})
		p.SetKeyID("key-2")
		load(t, e, provider, testenv.Secrets{First: 300, Count: 20})
		defer encryptionconfig.SetKDFForTests("vault", false)() // the format of 1.27
		load(t, e, provider, testenv.Secrets{First: 320, Count: 5})
		for depth, calls := range map[Depth]int{Decrypt: 3, Seeds: 3, Prefixes: 0} {
			want := p.Calls()
			want.Decrypt += calls
			result := mustRun(t, src, Options{Config: parse(t, "secrets", provider), Depth: depth})
			wantUsage(t, result.Usage, "secrets kms-v2/vault key-1 300 0", "secrets kms-v2/vault key-2 25 0")
			if got := p.Calls(); got != want {
				t.Errorf("depth %d: calls %+v, want %+v", depth, got, want)
			}
		}
	})

	run("a damaged object does not stand for its seed", func(t *testing.T) {
		provider := remote("v2", "vault", startPlugin(t))
		load(t, e, provider, testenv.Secrets{Count: 50})
		value := e.Get("/registry/secrets/default/" + testenv.SecretName(0))
		e.Put("/registry/pods/a/first", value)
		e.Put("/registry/secrets/z/last", value)
		e.Put("/registry/services/specs/a/cut", value[:len(value)-5])
		file := parse(t, "*.*", provider)
		wantUsage(t, mustRun(t, src, Options{Config: file}).Usage,
			"pods kms-v2/vault key-1 1 1", "secrets kms-v2/vault key-1 51 1", "services kms-v2/vault 1 1")
		wantUsage(t, mustRun(t, src, Options{Config: file, Depth: Seeds}).Usage,
			"pods kms-v2/vault key-1 1 1", "secrets kms-v2/vault key-1 51 0", "services kms-v2/vault 1 1")
	})

	run("keeps a wrapped key for each provider and key ID", func(t *testing.T) {
		p := startPlugin(t)
		v1, v2 := remote("v1", "one", p), remote("v2", "two", p)
		store(t, e, v1, "secrets/a/1", "secrets/a/2")
		store(t, e, v2, "secrets/a/3", "secrets/a/4")
		p.SetKeyID("key-2")
		store(t, e, v2, "secrets/a/5")
		e.Put("/registry/secrets/a/0", []byte("k8s:enc:kms:v2:two:cut short"))
		file := parse(t, "secrets", v1, v2)
		for _, depth := range []Depth{Decrypt, Seeds, Prefixes} {
			var got []string
			for _, w := range mustRun(t, src, Options{Config: file, Depth: depth}).Wrapped {
				key, _ := file.Shape().Find("secrets", w.Key)
				entry, _ := file.Entry(key)
				client, err := kmsclient.Dial(entry)
				fx.Must(t, err)
				_, err = client.Decrypt(t.Context(), w.Sealed)
				client.Close()
				fx.Must(t, err)
				got = append(got, fmt.Sprint(w.Key, ":", w.Sealed.KeyID))
			}
			fx.Equal(t, "wrapped keys", strings.Join(got, " "), "kms-v1/one: kms-v2/two:key-1 kms-v2/two:key-2")
		}
	})

	run("v1 in CBC", func(t *testing.T) {
		file := parse(t, "secrets", remote("v1", "vault", startPlugin(t)))
		client, err := kmsclient.Dial(file.KMSEntries()[0])
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		key := make([]byte, 32)
		sealed, err := client.Encrypt(t.Context(), key)
		if err != nil {
			t.Fatal(err)
		}
		block, _ := aes.NewCipher(key)
		value := append(binary.BigEndian.AppendUint16([]byte("k8s:enc:kms:v1:vault:"), uint16(len(sealed.Ciphertext))), sealed.Ciphertext...)
		e.Put("/registry/secrets/a/1", append(value, seal(t, aestransformer.NewCBCTransformer(block), "", object)...))
		wantUsage(t, mustRun(t, src, Options{Config: file}).Usage, "secrets kms-v1/vault 1 0")
	})

	for version, row := range map[string]string{"v1": "secrets kms-v1/vault 20 %d", "v2": "secrets kms-v2/vault key-1 20 %d"} {
		run(version+" outage or wrong key", func(t *testing.T) {
			p := startPlugin(t)
			load(t, e, remote(version, "vault", p), testenv.Secrets{Count: 20})
			for _, depth := range []Depth{Decrypt, Seeds} {
				wantUsage(t, mustRun(t, src, Options{Config: parse(t, "secrets", remote(version, "vault", p)), Depth: depth}).Usage, fmt.Sprintf(row, 0))
				stranger := parse(t, "secrets", remote(version, "vault", startPlugin(t)))
				wantUsage(t, mustRun(t, src, Options{Config: stranger, Depth: depth}).Usage, fmt.Sprintf(row, 20))
			}
			outage := func(timeout, cause string) {
				t.Helper()
				provider := strings.Replace(remote(version, "vault", p), "30s", timeout, 1)
				result, err := Run(t.Context(), src, Options{Config: parse(t, "secrets", provider)})
				wantError(t, result, err, "vault", cause)
			}
			p.DenyDecrypt(true)
			outage("30s", "PermissionDenied")
			p.SetHung(true)
			outage("50ms", "did not answer")
			p.Stop()
			outage("30s", "cannot reach")
		})
	}

	run("a KMS that nothing is stored under may be down", func(t *testing.T) {
		p := startPlugin(t)
		p.Stop()
		store(t, e, cbc, "secrets/a/1")
		wantUsage(t, mustRun(t, src, Options{Config: parse(t, "secrets", remote("v2", "vault", p), cbc)}).Usage, "secrets aescbc/old 1 0")
	})
}
