//go:build soak

package ha

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// One rotation from [old] to [new], during which etcd loses its quorum and is restored twice.
func TestEtcdFaults(t *testing.T) {
	t.Parallel()
	c := running(t, testenv.EtcdOptions{Members: 3}, aescbc("old"))
	fx.Must(t, c.cp1.API.PutSecret("default", "first", "one"))
	backup := filepath.Join(t.TempDir(), "backup.db")
	c.run("losing quorum", func(t *testing.T, c *cluster) { loseQuorum(t, c, backup) })
	c.run("restored before the old key is retired", func(t *testing.T, c *cluster) { restoreEarly(t, c, backup) })
	c.run("restored after the old key is retired", func(t *testing.T, c *cluster) { restoreLate(t, c, backup) })
}

// loseQuorum leaves a backup from between stage and promote, and the cluster waiting for a rewrite.
func loseQuorum(t *testing.T, c *cluster, backup string) {
	c.etcd.Members[1].Kill()
	c.etcd.Members[2].Kill()
	c.deliver(aescbc("new"))
	for _, m := range c.all {
		c.waits(m, status.EtcdUnavailable, "quorum")
		fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/old aescbc/new")
	}
	c.says(c.cp1, 1, "wait --for=live --timeout=2s", "etcd")
	c.says(c.cp1, 3, "member list", "etcd")
	c.says(c.cp1, 3, "member remove cp3 --force", "etcd")

	c.etcd.Start()
	c.etcd.Snapshot(backup)
	for _, m := range c.all {
		m.API.Start() // to wait until it is ready again
	}
	awaitRewrite(c)
}

func awaitRewrite(c *cluster) {
	rig.Hurry(nil, c.all, isLive)
	rig.Hurry(nil, c.all, func(m *rig.Machine) bool { return writeKey(m) == "aescbc/new" && isLive(m) })
	for _, m := range c.all {
		m.AwaitReason(status.Waiting, status.KeyInUse)
	}
}

// restore follows Kubernetes' own procedure: no API server runs while etcd is replaced.
func restore(c *cluster, backup string) {
	for _, m := range c.all {
		m.API.Kill()
	}
	c.etcd.Restore(backup)
}

// Two daemons run throughout, and the third comes back late.
func restoreEarly(t *testing.T, c *cluster, backup string) {
	c.cp3.Daemon.Stop()
	restore(c, backup)
	for _, m := range c.all[:2] {
		c.waits(m, status.LedgerRestored, "cp3", "cp3")
	}
	c.startServers()
	c.says(c.cp1, 1, "wait --for=rewritten --timeout=2s", "gone backwards")
	for _, m := range c.all {
		fx.Equal(t, "published keys of "+m.Name, m.PublishedKeys("secrets"), "aescbc/new aescbc/old")
	}

	c.cp3.StartDaemon()
	traffic := c.traffic(c.all...)
	awaitRewrite(c)
	c.says(c.cp1, 0, "rewrite")
	c.converge(traffic, c.all...)
	c.publishes("aescbc/new", c.all...)
	c.allUnder("secrets", "aescbc/new")
	traffic.Finish()
}

// Every daemon is stopped, and the backup holds objects under a key that no published file has.
func restoreLate(t *testing.T, c *cluster, backup string) {
	for _, m := range c.all {
		m.Daemon.Stop()
	}
	restore(c, backup)
	c.cp1.StartDaemon()
	c.waits(c.cp1, status.LedgerRestored, "cp2, cp3", "cp2", "cp3")
	c.says(c.cp1, 1, "wait --for=live --timeout=2s", "gone backwards")
	c.cp2.StartDaemon()
	c.cp3.StartDaemon()
	s := c.waits(c.cp1, status.KeyMissing, "aescbc/old")
	for _, m := range c.all[1:] {
		m.Await("word of the unreadable objects", func(s status.Status) bool {
			return strings.Contains(s.Message+strings.Join(s.Warnings, "\n"), "aescbc/old")
		})
	}

	fx.Contains(t, s.Hint, `"keyturn recover --apply"`)
	for _, m := range c.all {
		c.says(m, 0, "recover --apply")
	}
	c.publishes("aescbc/new aescbc/old", c.all...)
	c.startServers()
	c.converge(nil, c.all...)
	for _, m := range c.all {
		got, err := m.API.GetSecret("default", "first")
		fx.Must(t, err)
		fx.Equal(t, "the restored Secret on "+m.Name, got, "one")
	}
	c.says(c.cp1, 0, "rewrite")
	c.allUnder("secrets", "aescbc/new")
}
