package ha

import (
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// The life of one cluster. Each scenario starts from where the last one ended.
func TestThreeMachines(t *testing.T) {
	c := newCluster(t, testenv.EtcdOptions{}, ownHosts)
	c.run("enabling encryption one machine at a time", enable)
	c.run("rotate", rotate)
	c.run("a duplicate member name", duplicateName)
	c.run("a namesake with another secret", namesake)
	c.run("removing a member", remove)
}

func enable(t *testing.T, c *cluster) {
	encrypting := map[*rig.Machine][]string{}
	for _, m := range c.all {
		encrypting[m] = m.API.Args
		m.API.Args = slices.DeleteFunc(slices.Clone(m.API.Args), func(arg string) bool { return strings.HasPrefix(arg, "--encryption-provider-config") })
	}
	c.startServers()
	c.awaitLeases(3)
	fx.Must(t, c.cp1.API.PutSecret("default", "first", "one"))
	traffic := c.traffic(c.all...)

	for i, m := range c.all {
		m.Deliver(fx.File(fx.Static("aescbc", "key1"), fx.Identity))
		m.StartDaemon()
		m.Await("the first publish", func(s status.Status) bool { return s.PublishedHash != "" })
		fx.Contains(t, c.waits(m, status.APIServerElsewhere, "no encryption config").Hint, "restart it")
		c.writes("identity", c.all[:i]...)
		m.API.Args = encrypting[m]
		rig.Hurry(traffic, []*rig.Machine{m}, isLive)
		if rest := ownHosts[i+1:]; len(rest) > 0 {
			m.Await("the machines that are left", func(s status.Status) bool {
				return s.Reason == status.UnknownAPIServer && slices.Equal(slices.Sorted(slices.Values(s.WaitingFor)), rest)
			})
			fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "identity aescbc/key1")
		}
	}
	c.converge(traffic, c.all...)
	c.says(c.cp2, 0, "wait --for=live")
	c.says(c.cp2, 0, "rewrite")
	c.says(c.cp3, 0, "wait --for=rewritten")
	c.allUnder("secrets", "aescbc/key1")
	traffic.Finish()
}

func rotate(t *testing.T, c *cluster) {
	traffic := c.traffic(c.all...)
	command := testenv.Start(t, testenv.Keyturn(t), "rotate", "--keep=0", "--state-dir", c.cp1.StateDir)
	c.prints(command, "still need the new source: cp2, cp3\n")
	s := c.waits(c.cp1, status.PeerPending, "has another source", "cp2", "cp3")
	fx.Contains(t, s.Hint, "cp2, cp3")
	c.says(c.cp1, 1, "wait --for=live --timeout=2s", "timed out", "cp2, cp3")

	t.Log("a machine that is waited for says so, and starts no rotation of its own")
	c.cp2.Await("a warning", func(s status.Status) bool {
		return strings.Contains(strings.Join(s.Warnings, "\n"), "cp1 is waiting for this machine")
	})
	before := c.cp2.SourceHash()
	c.says(c.cp2, 1, "rotate", "no key was made", "another source", "cp1")
	fx.Equal(t, "source of cp2", c.cp2.SourceHash(), before)

	source := c.cp1.SourceText()
	c.cp2.Deliver(source)
	c.prints(command, "still need the new source: cp3\n")
	rig.Hurry(traffic, c.all[:2], isLive)
	c.waits(c.cp2, status.PeerPending, `"cp3"`, "cp3")
	c.writes("aescbc/key1", c.all...)

	t.Log("the rotation outlives a daemon that is killed between its steps")
	c.cp2.Daemon.Kill()
	c.cp3.Deliver(source)
	c.cp2.StartDaemon()
	c.converge(traffic, c.all...)
	fx.Equal(t, "exit status of rotate", command.Wait(), 0)
	t.Logf("cp1$ keyturn rotate\n%s", command.Output())
	fx.Contains(t, command.Output(), "[x] stage", "[x] promote", "[x] rewrite", "[x] retire", "Rotation complete")
	key, hash := writeKey(c.cp1), c.cp1.SourceHash()
	c.allUnder("secrets", key)
	for _, m := range c.all {
		fx.Equal(t, "published keys of "+m.Name, m.PublishedKeys("secrets"), key+" identity")
	}
	traffic.Finish()

	for _, m := range c.all {
		m.Await("a row in sync for each member", func(s status.Status) bool {
			return len(s.Members) == 3 && !slices.ContainsFunc(s.Members, func(row status.Member) bool {
				return row.Phase != status.InSync || row.SourceHash != hash || row.PublishedHash != hash || row.LiveHash != hash ||
					row.WriteKeys["secrets"] != key || row.LastSeen.IsZero() || len(row.WaitingFor) > 0
			})
		})
	}
	c.says(c.cp3, 0, "member list", "MEMBER", "cp1", "cp2", "cp3", key)
}

func duplicateName(t *testing.T, c *cluster) {
	twin := rig.NewMachine(c, "cp2")
	twin.Flags = c.cp3.Flags
	twin.Deliver(c.cp1.SourceText())
	twin.StartDaemon()
	fx.Contains(t, c.waits(twin, status.DuplicateMember, `"cp2"`).Hint, "--member-name")
	c.says(twin, 1, "wait --for=published --timeout=2s", "another daemon")
	fx.Equal(t, "what the second cp2 published", twin.PublishedText(), "")
	twin.Daemon.Stop()
	c.says(c.cp2, 0, "wait --for=live")
}

func namesake(t *testing.T, c *cluster) {
	traffic := c.traffic(c.all...)
	current, before := writeKey(c.cp1), c.cp1.SourceText()
	with := func(name string) string {
		return strings.Replace(before, "  providers:\n", "  providers:\n"+fx.Static("secretbox", name), 1)
	}
	c.cp1.Deliver(with("next"))
	c.cp2.Deliver(with("next"))
	c.cp3.Deliver(strings.ReplaceAll(with("next"), fx.Secret("next"), fx.Secret("made on cp3")))
	for _, m := range c.all {
		s := m.AwaitReason(status.Waiting, status.PeerKeyMismatch)
		fx.Contains(t, s.Message, "different secret", "secretbox/next")
		fx.Contains(t, s.Hint, "new key name")
	}
	rig.Hurry(traffic, c.all, isLive)
	c.waits(c.cp1, status.PeerKeyMismatch, `"cp3"`, "cp3")
	c.waits(c.cp3, status.PeerKeyMismatch, "secretbox/next", "cp1", "cp2")
	c.writes(current, c.all...)

	c.deliver(with("agreed"))
	c.converge(traffic, c.all...)
	c.writes("secretbox/agreed", c.all...)
	traffic.Finish()
}

func remove(t *testing.T, c *cluster) {
	c.says(c.cp1, 1, "member remove cp1", "is this daemon")
	c.says(c.cp1, 1, "member remove cp9", "no member")
	c.cp3.Daemon.Kill()
	c.says(c.cp1, 1, "member remove cp3", "still renewing its Lease", "--force")
	fx.Equal(t, "members", c.members(c.cp1), "cp1 cp2 cp3")

	t.Log("a dead machine holds up a promotion until it is removed")
	c.cp3.API.Kill()
	rest, source := c.all[:2], strings.Replace(c.cp1.SourceText(), "  providers:\n", "  providers:\n"+fx.Static("aesgcm", "last"), 1)
	for _, m := range rest {
		m.Deliver(source)
	}
	rig.Hurry(nil, rest, isLive)
	c.waits(c.cp1, status.PeerPending, `"cp3"`, "cp3")
	c.says(c.cp1, 0, "member remove cp3 --force", "Removed cp3")
	c.awaitMembers(c.cp2, "cp1 cp2")
	for _, m := range rest {
		m.Await("the promotion", func(s status.Status) bool { return s.WriteKeys["secrets"] == "aesgcm/last" })
	}
}
