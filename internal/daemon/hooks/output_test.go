package hooks

import (
	"encoding/base64"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"
)

func excerptOf(s string) string {
	var out output
	_, _ = out.Write([]byte(s))
	return out.excerpt()
}

func TestExcerptKeepsOrdinaryErrors(t *testing.T) {
	for _, s := range []string{
		"cp: cannot create regular file '/var/backups/etcd/snapshot-20260105.db': No space left on device",
		"Failed to restart kube-apiserver.service: Unit not found.",
		`Error from server (ServiceUnavailable): secrets "a" is forbidden`,
		"ETCDCTL_ENDPOINTS is not set; pass --endpoints=https://127.0.0.1:2379",
	} {
		if got := excerptOf(s + "\n"); got != ": "+s {
			t.Errorf("got %q", got)
		}
	}
}

func TestExcerptHidesRandomKeys(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 2000 {
		raw := make([]byte, 16+i%3*8)
		_, _ = random.Read(raw)
		for _, key := range []string{base64.StdEncoding.EncodeToString(raw), base64.RawURLEncoding.EncodeToString(raw), hex.EncodeToString(raw)} {
			if got := excerptOf("bad value " + key + "."); got != ": bad value [redacted]." {
				t.Fatalf("got %q", got)
			}
		}
	}
}

func TestExcerptHidesAKeyThatTheLimitCuts(t *testing.T) {
	if got := excerptOf(key + strings.Repeat(" ", maxOutput-10)); got != "" {
		t.Errorf("got %q", got)
	}
}
