package scan

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
)

func shapeWith(keys ...config.Key) config.Shape {
	return config.Shape{Rules: map[string][]config.Key{"secrets": keys}}
}

func TestKeyOf(t *testing.T) {
	const k3s, block = "key-2024-01-02T03:04:05Z", "\x00:23456789abcdef"
	known := shapeWith(config.Key{Provider: config.AESGCM, Name: "a"}, config.Key{Provider: config.AESGCM, Name: "a:b", Fingerprint: "f"})
	for value, want := range map[string]string{
		"":                                       "identity",
		"k8s\x00":                                "identity",
		"k8s:enc:aesgcm:v1:a:b:\x00":             "aesgcm/a:b",
		"k8s:enc:aesgcm:v1:a:c:\x00":             "aesgcm/a",
		"k8s:enc:secretbox:v1:a:b:\x00":          "secretbox/a",
		"k8s:enc:aescbc:v1:" + k3s + ":" + block: "aescbc/" + k3s,
		"k8s:enc:kms:v1:vault:\x00":              "kms-v1/vault",
		"k8s:enc:kms:v2:vault:\x12\x02id":        "kms-v2/vault id",
		"k8s:enc:kms:v2:vault:\x12\x02id\x0a":    "kms-v2/vault",
		"k8s:enc:aescbc:v1:\x1b[2J:":             "aescbc/?",
		"k8s:enc:aescbc:v1:no-end":               "aescbc/?",
		"k8s:enc:rot13:v1:a:":                    "unknown/?",
	} {
		key, keyID := KeyOf([]byte(value), known)
		if got := strings.TrimSpace(key.String() + " " + keyID); got != want || key.Fingerprint != "" {
			t.Errorf("KeyOf(%q) = %q, want %q", value, got, want)
		}
	}
}

func FuzzStoredPrefix(f *testing.F) {
	f.Add(uint8(0), "a:b", "a", []byte("c:3456789abcdef0"))
	f.Add(uint8(1), "a", "a:b", []byte("b:rest"))
	f.Add(uint8(4), "vault", "", []byte("\x0a\x01x\x12\x02id"))
	providers := []config.Provider{config.AESCBC, config.AESGCM, config.Secretbox, config.KMSv1, config.KMSv2}
	f.Fuzz(func(t *testing.T, which uint8, name, otherName string, body []byte) {
		if key, _ := KeyOf(body); (key == config.Plaintext) == bytes.HasPrefix(body, []byte(encrypted)) {
			t.Fatalf("%q is taken for %v", body, key)
		}
		key := config.Key{Provider: providers[int(which)%len(providers)], Name: name}
		if key.Provider == config.AESCBC {
			body = body[:len(body)/16*16]
		}
		value := append(storedPrefix(key), body...)

		shape := shapeWith(key, config.Key{Provider: key.Provider, Name: otherName})
		if got, also, _ := labelsFor("secrets", []config.Shape{shape}).identify(value); got != key && !slices.Contains(also, key) {
			t.Fatalf("%q counts for %v and %v, but not for its own key", value, got, also)
		}
		// No config can hold a key without a name.
		if got, _ := KeyOf(value); name != "" && (got.Provider != key.Provider || got.Name != unknownName && !strings.HasPrefix(name, got.Name)) {
			t.Fatalf("the guess %q for %q shows more than the name", got, value)
		}
	})
}
