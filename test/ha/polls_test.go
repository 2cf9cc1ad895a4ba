//go:build soak

package ha

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// Nothing is restarted: each server finds each step by its own poll, so the
// three run different steps for most of the time.
func TestRotationOnPolls(t *testing.T) {
	t.Parallel()
	c := running(t, testenv.EtcdOptions{}, aescbc("old"), "--auto-rewrite")
	c.run("at once", func(t *testing.T, c *cluster) {
		rotateOnPolls(t, c, "new", func() { c.deliver(aescbc("new")) })
	})
	c.run("one machine at a time", func(t *testing.T, c *cluster) {
		old := writeKey(c.cp1)
		rotateOnPolls(t, c, "newer", func() {
			for i, m := range c.all[:2] {
				m.Deliver(aescbc("newer"))
				c.publishes(old+" aescbc/newer", m)
				m.Await("the poll", func(s status.Status) bool { return s.PublishedHash == s.LiveHash && len(s.WaitingFor) > 0 })
				c.waits(m, status.PeerPending, "has another source", ownHosts[i+1:]...)
				c.writes(old, c.all...)
			}
			c.cp3.Deliver(aescbc("newer"))
		})
	})
}

func rotateOnPolls(t *testing.T, c *cluster, name string, deliver func()) {
	servers := map[*rig.Machine]*testenv.Process{}
	for _, m := range c.all {
		servers[m] = m.API.Process
	}
	traffic := c.traffic(c.all...)
	deliver()
	for _, m := range c.all {
		m.Await("the promotion", func(s status.Status) bool { return s.WriteKeys["secrets"] == "aescbc/"+name })
	}
	c.publishes("aescbc/"+name, c.all...)
	c.says(c.cp1, 0, "wait --for=live")
	for _, m := range c.all {
		m.AwaitInSync()
		fx.Equal(t, "published file", m.PublishedText(), aescbc(name))
		fx.Equal(t, "whether the API server has exited", servers[m].Exited(), false)
	}
	c.allUnder("secrets", "aescbc/"+name)
	traffic.Finish()
}
