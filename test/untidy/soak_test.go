//go:build soak

package untidy

import (
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestWaysOutOnTheirOwnServers(t *testing.T) {
	for _, w := range own {
		t.Run(string(w.reason), func(t *testing.T) {
			t.Parallel()
			w.run(t, &scene{})
		})
	}
}

func TestFromAStaticKeyForSecretsToAKMSForEverything(t *testing.T) {
	t.Parallel()
	plugin := fx.Plugin(t)
	cp1, cp2 := pair(t, aescbc("a"), "--auto-rewrite")
	fx.Must(t, cp1.API.PutSecret("default", "s", "one"))
	source := everything(fx.KMS("v2", "vault", plugin, 30*time.Second))
	cp1.Deliver(source)
	cp2.Deliver(source)
	hurry(inSync, cp1, cp2)
	fx.Equal(t, "published file", cp2.PublishedText(), source)
	got, err := cp2.API.GetSecret("default", "s")
	fx.Must(t, err)
	fx.Equal(t, "the Secret", got, "one")
}

func TestARemovedServerStaysRemovedThroughARotation(t *testing.T) {
	t.Parallel()
	cp1, cp2 := pair(t, everything(fx.Static("aescbc", "a")), "--auto-rewrite")
	cp2.Daemon.Kill()
	cp2.API.Kill()
	cp1.Expect(0, "member", "remove", "cp2", "--force")
	cp1.Deliver(everything(fx.Static("aescbc", "b")))
	hurry(func(s status.Status) bool {
		if s.Reason == status.UnknownAPIServer {
			t.Fatal(s.Message)
		}
		return inSync(s)
	}, cp1)
	fx.Equal(t, "published keys", cp1.PublishedKeys("leases.coordination.k8s.io"), "aescbc/b")
}
