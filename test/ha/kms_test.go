//go:build soak

package ha

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

const kmsTimeout = 10 * time.Second

// plug starts a machine's own plugin. The machines share a file system here, so
// their sockets differ, and with them the hashes of their sources.
func plug(t *testing.T, sockets string, m *rig.Machine, key string) *kmstest.Plugin {
	p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(sockets, m.Name), Key: []byte(key)})
	fx.Must(t, err)
	t.Cleanup(p.Stop)
	return p
}

func TestPeersKMSCannotDecrypt(t *testing.T) {
	t.Parallel()
	c := running(t, testenv.EtcdOptions{}, aescbc("old"), "--auto-rewrite")
	traffic, sockets := c.traffic(c.all...), testenv.SocketDir(t)
	var last *kmstest.Plugin
	for i, key := range []string{"shared", "shared", "another"} {
		last = plug(t, sockets, c.all[i], key)
		c.all[i].Deliver(fx.File(fx.KMS("v2", "vault", last, kmsTimeout), fx.Static("aescbc", "old")))
	}
	c.waits(c.cp3, status.PeerKeyMismatch, "kms-v2/vault", "cp1", "cp2")
	rig.Hurry(traffic, c.all, isLive)
	fx.Contains(t, c.waits(c.cp1, status.PeerKeyMismatch, `"cp3"`, "cp3").Hint, "same key")
	c.writes("aescbc/old", c.all...)

	last.Stop()
	plug(t, sockets, c.cp3, "shared")
	c.converge(traffic, c.all...)
	c.says(c.cp1, 0, "wait --for=rewritten")
	c.allUnder("secrets", "kms-v2/vault")
	traffic.Finish()
}

func TestSocketsMoveOnEveryMachine(t *testing.T) {
	t.Parallel()
	before, after := testenv.SocketDir(t), testenv.SocketDir(t)
	start := func(dir string) *kmstest.Plugin {
		p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(dir, "kms"), Key: []byte("shared")})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		return p
	}
	old := start(before)
	c := running(t, testenv.EtcdOptions{}, fx.File(fx.KMS("v2", "vault", old, kmsTimeout)))
	fx.Must(t, c.cp1.API.PutSecret("default", "first", "one"))
	old.Stop()
	c.deliver(fx.File(fx.KMS("v2", "vault", start(after), kmsTimeout)))
	c.waits(c.cp1, status.PeerPending, "link the old path to the new one", "cp2", "cp3")

	fx.Must(t, os.Symlink(filepath.Join(after, "kms"), filepath.Join(before, "kms")))
	traffic := c.traffic(c.all...)
	c.converge(traffic, c.all...)
	traffic.Finish()
}

func TestKeyTurnsInTheKMS(t *testing.T) {
	t.Parallel()
	plugin := fx.Plugin(t)
	c := running(t, testenv.EtcdOptions{}, fx.File(fx.KMS("v2", "vault", plugin, kmsTimeout)))
	fx.Must(t, c.cp1.API.PutSecret("default", "first", "one"))
	traffic := c.traffic(c.all...)
	// Each server finds the new key ID by its own poll, and writes under the old one until then.
	plugin.SetKeyID("turned")
	c.says(c.cp1, 0, "rotate", "turns in the KMS", "previous KMS key ID", "Rotation complete")
	for _, m := range c.all {
		fx.Must(t, m.API.PutSecret("default", "after-"+m.Name, "two"))
	}
	traffic.Finish()
	fx.Equal(t, "key ID", c.allUnder("secrets", "kms-v2/vault").KeyID, "turned")
}

// A KMS v1 provider needs a feature gate, which cp3's API server was not given.
func TestReloadKeepsFailing(t *testing.T) {
	t.Parallel()
	const gate = "--feature-gates=KMSv1=true"
	c := newCluster(t, testenv.EtcdOptions{}, ownHosts)
	for _, m := range c.all[:2] {
		m.API.Args = append(m.API.Args, gate)
	}
	c.start(aescbc("old"), gate)
	traffic := c.traffic(c.all...)
	c.deliver(fx.File(fx.KMS("v1", "legacy", fx.Plugin(t), kmsTimeout), fx.Static("aescbc", "old")))
	fx.Contains(t, c.waits(c.cp3, status.APIServerRejects, "rejects the published file").Hint, "feature gate")
	for _, m := range c.all[:2] {
		c.waits(m, status.PeerPending, "rejects the published file", "cp3")
	}
	// cp3 may promote, since the others read the key, but its server loads nothing.
	c.writes("aescbc/old", c.all[:2]...)
	c.allUnder("secrets", "aescbc/old")

	c.cp3.API.Args = append(slices.Clip(c.cp3.API.Args), gate)
	c.converge(traffic, c.all...)
	c.writes("kms-v1/legacy", c.all...)
	traffic.Finish()
}
