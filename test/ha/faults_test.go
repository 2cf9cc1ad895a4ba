//go:build soak

package ha

import (
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// Each scenario starts and ends with three members in sync, and can be run alone.
func TestFaults(t *testing.T) {
	t.Parallel()
	c := running(t, testenv.EtcdOptions{}, aescbc("old"))
	fx.Must(t, c.cp1.API.PutSecret("default", "first", "one"))
	c.run("a daemon is down", daemonDown)
	c.run("an API server is down", serverDown)
	c.run("conflicting sources", conflictingSources)
	c.run("an API server has no daemon", serverWithoutDaemon)
	c.run("a machine joins and leaves", joinAndLeave)
}

func daemonDown(_ *testing.T, c *cluster) {
	traffic, old := c.traffic(c.all...), writeKey(c.cp1)
	c.cp3.Daemon.Kill()
	c.deliver(ledBy(c.cp1, "daemon-down"))
	for _, m := range c.all[:2] {
		c.waits(m, status.PeerPending, "its keyturn has not been seen", "cp3")
	}
	c.says(c.cp1, 1, "wait --for=live --timeout=2s", "cp3", "has not been seen")
	c.writes(old, c.all...)

	c.cp3.StartDaemon()
	c.converge(traffic, c.all...)
	c.writes("aescbc/daemon-down", c.all...)
	traffic.Finish()
}

func serverDown(_ *testing.T, c *cluster) {
	rest, old := c.all[:2], writeKey(c.cp1)
	traffic := c.traffic(rest...)
	c.cp3.API.Kill()
	c.deliver(ledBy(c.cp1, "server-down"))
	c.waits(c.cp3, status.APIServerDown, "not running")
	rig.Hurry(traffic, rest, isLive)
	for _, m := range rest {
		c.waits(m, status.PeerPending, "not running", "cp3")
	}
	c.writes(old, rest...)

	c.cp3.API.Start()
	c.converge(traffic, c.all...)
	c.writes("aescbc/server-down", c.all...)
	traffic.Finish()
}

func conflictingSources(t *testing.T, c *cluster) {
	traffic, old := c.traffic(c.all...), writeKey(c.cp1)
	left, right := ledBy(c.cp1, "left"), ledBy(c.cp1, "right")
	c.cp1.Deliver(left)
	c.cp2.Deliver(right)
	c.cp3.Deliver(right)
	c.waits(c.cp1, status.PeerPending, "has another source", "cp2", "cp3")
	rig.Hurry(traffic, c.all, isLive)
	c.waits(c.cp2, status.PeerPending, "has another source", "cp1")
	c.waits(c.cp3, status.PeerPending, "has another source", "cp1")
	c.writes(old, c.all...)

	c.cp1.Deliver(right)
	c.converge(traffic, c.all...)
	for _, m := range c.all {
		fx.Equal(t, "published file of "+m.Name, m.PublishedText(), right)
	}
	traffic.Finish()
}

func serverWithoutDaemon(_ *testing.T, c *cluster) {
	old, cp4 := writeKey(c.cp1), c.machine("cp4", "cp4")
	cp4.Seed(c.cp1.SourceText())
	cp4.API.Start()
	c.awaitLeases(4)
	c.says(c.cp1, 1, "rewrite", "refused", "cp4")
	four := append(c.all[:3:3], cp4)
	traffic, source := c.traffic(four...), ledBy(c.cp1, "no-daemon")
	c.deliver(source)
	rig.Hurry(traffic, c.all, isLive)
	for _, m := range c.all {
		c.waits(m, status.UnknownAPIServer, "cp4", "cp4")
	}
	c.says(c.cp1, 0, "member list", "cp4")
	c.says(c.cp1, 1, "member remove cp4", "still renewing")
	c.writes(old, four...)

	cp4.Deliver(source)
	cp4.StartDaemon()
	c.converge(traffic, four...)
	c.writes("aescbc/no-daemon", four...)
	traffic.Finish()

	cp4.Daemon.Stop()
	cp4.API.Kill()
	c.says(c.cp1, 0, "member remove cp4 --force")
}

func joinAndLeave(t *testing.T, c *cluster) {
	source, cp5 := c.cp1.SourceText(), c.machine("cp5", "cp5")
	current := strings.TrimPrefix(writeKey(c.cp1), "aescbc/")
	refused := func(source string, says ...string) {
		t.Helper()
		cp5.Deliver(source)
		if cp5.Daemon == nil {
			cp5.StartDaemon()
		}
		s := cp5.Await("a refusal", func(s status.Status) bool { return s.Reason == status.KeyMissing || s.Reason == status.PeerKeyMismatch })
		c.says(cp5, 0, "status", says...)
		if s.Reason == status.KeyMissing {
			fx.Equal(t, "phase", s.Phase, status.Refused)
		}
		fx.Equal(t, "published file", cp5.PublishedText(), "")
	}
	refused(aescbc("its-own"), "Refused (KeyMissing)", "aescbc/"+current)
	refused(strings.ReplaceAll(source, fx.Secret(current), fx.Secret("another")), "different secret", "aescbc/"+current)
	if current != "old" {
		refused(aescbc(current), "Refused (KeyMissing)", "aescbc/old")
	}

	cp5.Deliver(source)
	c.says(cp5, 0, "wait --for=published")
	cp5.API.Start()
	c.says(cp5, 0, "wait --for=live")
	c.awaitMembers(c.cp1, "cp1 cp2 cp3 cp5")
	c.traffic(cp5, c.cp1).Finish()
	got, err := cp5.API.GetSecret("default", "first")
	fx.Must(t, err)
	fx.Equal(t, "the oldest Secret", got, "one")

	t.Log("a machine that has lost its state takes its name back")
	cp5.Daemon.Stop()
	cp5.StateDir += "-new"
	cp5.StartDaemon()
	c.waits(cp5, status.DuplicateMember, `"cp5"`)
	c.says(cp5, 0, "member remove cp5 --force")
	cp5.Await("a record with its Lease", func(s status.Status) bool {
		l, err := ledger.Decode(c.etcd.Get("/keyturn/ledger/registry"))
		return err == nil && s.Phase == status.InSync && l.Members["cp5"].Lease == ledger.LeaseName("cp5")
	})

	t.Log("once its Lease has lapsed, it is removed without force")
	cp5.Daemon.Stop()
	c.says(c.cp1, 1, "member remove cp5", "still renewing")
	cp5.API.Kill()
	c.cp1.Await("the removal", func(status.Status) bool {
		time.Sleep(2 * time.Second)
		_, _, exit := c.cp1.Keyturn("member", "remove", "cp5")
		return exit == 0
	})
	c.awaitMembers(c.cp2, "cp1 cp2 cp3")
	c.says(c.cp1, 0, "rewrite") // or every member would warn of the earlier scenarios' objects
	c.cp2.Await("no warning", unwarned)
}
