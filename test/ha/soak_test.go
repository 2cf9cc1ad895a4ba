//go:build soak

package ha

import (
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// running returns a cluster that is in sync on source. flags are the daemons'.
func running(t *testing.T, opts testenv.EtcdOptions, source string, flags ...string) *cluster {
	c := newCluster(t, opts, ownHosts)
	c.start(source, flags...)
	return c
}

func (c *cluster) start(source string, flags ...string) {
	for _, m := range c.all {
		m.Seed(source)
		m.Flags = append(m.Flags, flags...)
	}
	c.startServers()
	for _, m := range c.all {
		m.StartDaemon()
	}
	for _, m := range c.all {
		m.AwaitInSync()
		c.awaitMembers(m, "cp1 cp2 cp3")
	}
}

// publishes waits until each machine's published file has these keys for Secrets.
func (c *cluster) publishes(keys string, machines ...*rig.Machine) {
	for _, m := range machines {
		m.Await("the keys "+keys, func(status.Status) bool { return m.PublishedKeys("secrets") == keys })
	}
}

// aescbc returns a config that gives Secrets these keys, and no identity.
func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

// ledBy returns m's source with a new write key before all the others.
func ledBy(m *rig.Machine, name string) string {
	const keys = "      keys:\n"
	_, key, _ := strings.Cut(fx.Static("aescbc", name), keys)
	return strings.Replace(m.SourceText(), keys, keys+key, 1)
}

func unwarned(s status.Status) bool { return s.Phase == status.InSync && len(s.Warnings) == 0 }
