//go:build soak

package soak

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// secretsKeys returns the readers of Secrets in a config, with the write key first.
func (m *member) secretsKeys(path string) []config.Key {
	f, err := config.Open(path)
	fx.Must(m.c.t, err)
	return f.Shape().Keys("secrets")
}

func (m *member) publishesSourceKey() bool {
	return slices.Contains(m.secretsKeys(m.Published), m.secretsKeys(m.Source)[0])
}

func (m *member) writesSourceKey() bool {
	return m.hasGoodSource() && m.secretsKeys(m.Published)[0] == m.c.secretsWriteKey(m.c.source())
}

// checkHeld fails if a member has promoted or retired a key on a false premise.
func (m *member) checkHeld() {
	if m.held == nil {
		return
	}
	keys := m.secretsKeys(m.Published)
	// A KMS provider's fingerprint is only its endpoint, which may move.
	dropped := func(held config.Key) bool {
		return !slices.ContainsFunc(keys, func(key config.Key) bool { return key.Named() == held.Named() })
	}
	if keys[0].Named() != m.held[0].Named() || slices.ContainsFunc(m.held, dropped) {
		m.c.t.Fatalf("on a false premise, %s has gone from %v to %v", m.Name, m.held, keys)
	}
}

// tempt offers new keys to members whose daemons are about to start on a false
// premise. Once they have found it out, it adds a storm.
func (c *campaign) tempt(victims []*member, premise, shown string) {
	for _, m := range victims {
		m.held = m.secretsKeys(m.Published)
	}
	c.sources = append(c.sources, c.staticSource())
	for _, m := range c.members {
		m.deliver(c.source())
	}
	unaware := func(m *member) bool {
		return !slices.ContainsFunc(m.status.Premises, func(p status.Premise) bool { return p.Name == premise && p.State == status.False })
	}
	if c.await("the premise "+premise+" to be disproved", func() bool { return !slices.ContainsFunc(victims, unaware) }) {
		c.note(shown, c.describe())
		c.storm(6, append(c.faults(), c.goodEdit)...)
	}
	for _, m := range victims {
		m.checkHeld()
		m.held = nil
	}
}

// pointElsewhere gives daemons a copy of etcd, which has the ledger and the
// Leases, or another prefix, where no key is in use.
func pointElsewhere(c *campaign) {
	victims := c.some()
	etcd, flags := c.etcd, []string{"--etcd-prefix=/" + c.newName()}
	for _, m := range victims {
		m.killDaemon(0)
	}
	if pick(c, true, false) {
		snapshot := filepath.Join(c.t.TempDir(), "snapshot.db")
		c.etcd.Snapshot(snapshot)
		etcd, flags = testenv.StartEtcd(c.t, testenv.EtcdOptions{}), nil
		etcd.Restore(snapshot)
		defer etcd.Kill()
	}
	c.note("fault: another etcd or prefix", flags, victims[0].Name, "and", len(victims)-1, "more")
	for _, m := range victims {
		m.setFlags(etcd, flags...)
	}
	c.tempt(victims, "Etcd", caughtOtherEtcd)
	for _, m := range victims {
		m.killDaemon(0)
		m.setFlags(c.etcd)
	}
}

// readOtherFile restarts a server on a copy of its published file, which only its manifest can show.
func readOtherFile(c *campaign) {
	m := pick(c, c.members...)
	c.note("fault: a server on another file", m.Name)
	restartOn := func(path string) (manifest string) {
		m.API.Kill()
		m.API.SetFlag("--encryption-provider-config", path)
		m.ready, m.misled = false, path != m.Published
		return m.WriteManifest()
	}
	m.killDaemon(0)
	m.setFlags(c.etcd, "--apiserver-manifest="+restartOn(testenv.WriteFile(c.t, "copy.yaml", m.PublishedText())))
	c.tempt([]*member{m}, "PublishedFile", caughtOtherFile)
	restartOn(m.Published)
	m.setFlags(c.etcd)
}

// saveState returns a copy of the state directory, for which it restarts the daemon.
func (m *member) saveState() string {
	m.killDaemon(0)
	dir := m.c.t.TempDir()
	fx.Must(m.c.t, exec.Command("cp", "-a", m.StateDir+"/.", dir).Run())
	return dir
}

// replaceState restarts the daemon on a copy of dir. The state directory is a mount, and has to stay.
func (m *member) replaceState(dir string) {
	m.killDaemon(0)
	m.c.files.requireSeen(m)
	m.forgetful = true
	entries, err := os.ReadDir(m.StateDir)
	fx.Must(m.c.t, err)
	for _, e := range entries {
		fx.Must(m.c.t, os.RemoveAll(filepath.Join(m.StateDir, e.Name())))
	}
	fx.Must(m.c.t, exec.Command("cp", "-a", dir+"/.", m.StateDir).Run())
	fx.Must(m.c.t, os.Chmod(m.StateDir, 0o700))
}

// restoreOldState puts back a backup from before the member's last publish.
func restoreOldState(c *campaign) {
	m, peer := c.pair()
	c.note("fault: an old state directory", m.Name)
	backup := m.saveState()
	remembered := config.Hash([]byte(m.PublishedText()))
	c.edit(c.staticSource())
	// While the server may still run the remembered file, a crash could explain the ledger too.
	movedOn := func(row status.Member) bool {
		return row.Name == m.Name && row.LiveHash != remembered && row.LiveHash == config.Hash([]byte(m.PublishedText()))
	}
	recorded := func() bool {
		return m.hasGoodSource() && m.publishesSourceKey() && slices.ContainsFunc(peer.status.Members, movedOn)
	}
	if !c.await("a later record in the ledger", recorded) {
		return
	}
	m.replaceState(backup)
	m.startDaemon()
	if c.await("the old state to be noticed", func() bool { return strings.Contains(m.Daemon.Output(), "The state directory is older") }) {
		c.note(caughtOldState, m.Name)
	}
}

// copyState gives a member its peer's state directory, as cloning a disk would, and then an empty one.
func copyState(c *campaign) {
	m, peer := c.pair()
	c.note("fault: a copied state directory", m.Name)
	m.replaceState(peer.saveState())
	m.lostID, m.held = false, m.secretsKeys(m.Published)
	if c.await("the copy to be noticed", func() bool { return m.says(status.DuplicateMember) }) {
		fx.Contains(c.t, m.status.Hint, "no copy")
		c.note(caughtCopy, m.Name)
	}
	m.replaceState(c.t.TempDir())
	m.lostID, m.held = true, nil
	c.await("the member to register again", func() bool { return !c.behind(m) })
}
