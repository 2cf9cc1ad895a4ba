//go:build soak

package ha

import (
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// cp1 and cp2 share a host, and so a Lease, and the config encrypts the Leases too.
func TestLeases(t *testing.T) {
	t.Parallel()
	everything := func(names ...string) string { return fx.Header + fx.Block("*.*", fx.Static("aescbc", names...)) }
	c := newCluster(t, testenv.EtcdOptions{}, [3]string{"shared", "shared", "alone"})
	for _, m := range c.all {
		m.Seed(everything("old"))
		m.Flags = append(m.Flags, "--auto-rewrite")
	}
	c.startServers()
	c.awaitLeases(2)
	c.cp1.StartDaemon()
	c.cp2.StartDaemon()
	traffic := c.traffic(c.all...)

	c.run("an encrypted Lease names its host", func(t *testing.T, c *cluster) {
		leases, err := c.etcd.Client.Get(t.Context(), leasePrefix, clientv3.WithPrefix())
		fx.Must(t, err)
		for _, kv := range leases.Kvs {
			fx.Equal(t, "whether the Lease is encrypted", strings.HasPrefix(string(kv.Value), "k8s:enc:aescbc:v1:old:"), true)
		}
		c.cp1.Deliver(everything("new"))
		c.waits(c.cp1, status.UnknownAPIServer, "alone", "alone")
		c.cp3.StartDaemon()
	})
	c.run("members on one host are waited for one by one", func(_ *testing.T, c *cluster) {
		c.cp3.Deliver(everything("new"))
		rig.Hurry(traffic, []*rig.Machine{c.cp1, c.cp3}, isLive)
		c.waits(c.cp1, status.PeerPending, "has another source", "cp2")
		c.says(c.cp1, 1, "member remove cp2", "still renewing")
		c.writes("aescbc/old", c.all...)
	})
	c.run("every resource is rotated", func(_ *testing.T, c *cluster) {
		c.cp2.Deliver(everything("new"))
		c.converge(traffic, c.all...)
		for _, resource := range []string{"secrets", "namespaces", "leases.coordination.k8s.io"} {
			c.allUnder(resource, "aescbc/new")
		}
		for _, m := range c.all {
			m.Await("no warnings", unwarned)
		}
		traffic.Finish()
	})
}
