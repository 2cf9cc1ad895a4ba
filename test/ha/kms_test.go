//go:build soak

package ha

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/kmsfixture"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

const kmsTimeout = 10 * time.Second

// Each machine has a plugin of its own. They share a host here, so their
// sockets differ, and with them the sources' hashes.
func TestKMS(t *testing.T) {
	t.Parallel()
	c := running(t, testenv.EtcdOptions{}, aescbc("old"), "--auto-rewrite")
	fx.Must(t, c.cp1.API.PutSecret("default", "first", "one"))
	sockets, plugins := testenv.SocketDir(t), map[*rig.Machine]*kmstest.Plugin{}
	plug := func(m *rig.Machine, key string) {
		p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(sockets, m.Name), Key: []byte(key)})
		fx.Must(c.scenario, err)
		t.Cleanup(p.Stop)
		plugins[m] = p
	}

	c.run("a peer's KMS cannot decrypt ours", func(t *testing.T, c *cluster) {
		traffic := c.traffic(c.all...)
		for i, key := range []string{"shared", "shared", "another"} {
			plug(c.all[i], key)
			c.all[i].Deliver(fx.File(fx.KMS("v2", "vault", plugins[c.all[i]], kmsTimeout)))
		}
		c.waits(c.cp3, status.PeerKeyMismatch, "kms-v2/vault", "cp1", "cp2")
		c.hurry(traffic, c.all, isLive)
		contains(t, c.waits(c.cp1, status.PeerKeyMismatch, `"cp3"`, "cp3").Hint, "same key")
		c.writes("aescbc/old", c.all...)

		plugins[c.cp3].Stop()
		plug(c.cp3, "shared")
		c.converge(traffic, c.all...)
		c.says(c.cp1, 0, "wait --for=live")
		c.allUnder("secrets", "kms-v2/vault")
		traffic.Finish()
	})

	c.run("the key turns in the KMS", func(t *testing.T, c *cluster) {
		traffic := c.traffic(c.all...)
		for _, p := range plugins {
			p.SetKeyID("turned")
		}
		// The other two find the new key ID by their own polls, and write under the old one until then.
		traffic.Paused(c.cp1.API.Restart)
		c.says(c.cp1, 0, "rotate", "turns in the KMS", "Rotation complete")
		for _, m := range c.all {
			fx.Must(t, m.API.PutSecret("default", "after-"+m.Name, "two"))
		}
		traffic.Finish()
		equal(t, "key ID", c.allUnder("secrets", "kms-v2/vault").KeyID, "turned")
	})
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
	contains(t, c.waits(c.cp3, status.APIServerRejects, "rejects the published file").Hint, "feature gate")
	for _, m := range c.all[:2] {
		c.waits(m, status.PeerPending, "rejects the published file", "cp3")
	}
	c.writes("aescbc/old", c.all...)

	c.cp3.API.Args = append(slices.Clip(c.cp3.API.Args), gate)
	c.converge(traffic, c.all...)
	c.writes("kms-v1/legacy", c.all...)
	traffic.Finish()
}
