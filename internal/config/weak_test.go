package config

import (
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"testing"
)

func weaknessOf(raw string) string {
	return Entry{Key: Key{Provider: AESCBC}, secret: hide(base64.StdEncoding.EncodeToString([]byte(raw)))}.Weakness()
}

func TestWeakKeys(t *testing.T) {
	for raw, want := range map[string]string{
		"secret is secure":                  "documentation",
		"abcdefghijklmnopqrstuvwxyz123456":  "documentation",
		"my cluster key, do not share it\n": "phrase",
		strings.Repeat("\x00", 32):          "pattern",
		"changeme-changeme-changeme-chang":  "pattern",
		"key-for-production-0123456789012":  "pattern",
		"production-key!production-key!pr":  "pattern",
	} {
		if got := weaknessOf(raw); !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", raw, got, want)
		}
	}
}

func TestRandomKeysOfAnyAlphabetPass(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, alphabet := range []string{"", "0123456789abcdef", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"} {
		for range 10_000 {
			raw := make([]byte, 32)
			for i := range raw {
				raw[i] = byte(random.Uint32())
				if alphabet != "" {
					raw[i] = alphabet[random.IntN(len(alphabet))]
				}
			}
			if got := weaknessOf(string(raw)); got != "" {
				t.Fatalf("%q %s", raw, got)
			}
		}
	}
}
