//go:build soak

package soak

import (
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// staleComment is an operator's edit of a buffer that is out of date. It makes the file one that no generation has been.
const staleComment = "# saved from an old buffer\n"

// noteFinished is called at each convergence, which finishes a change. keyturn
// knows from its history which keys that replaces, so one member must have kept that.
func (c *campaign) noteFinished() {
	remembered := slices.ContainsFunc(c.upgraded(), func(m *member) bool { return !m.forgetful })
	if c.finished != "" && remembered {
		c.replaced = append(c.replaced, c.finished)
	}
	c.finished = c.source()
	for _, m := range c.members {
		m.forgetful = false
	}
}

func (c *campaign) secretsWriteKey(source string) config.Key {
	f, err := config.Parse([]byte(source))
	fx.Must(c.t, err)
	return f.Shape().WriteKey("secrets")
}

// staleSource returns the last source whose write key is replaced, or "".
func (c *campaign) staleSource() string {
	for _, source := range slices.Backward(c.replaced) {
		key := c.secretsWriteKey(source)
		inUse := func(m *member) bool { return m.writes(key) }
		if !slices.ContainsFunc(c.members, inUse) && !c.files.contradict(source) {
			return source
		}
	}
	return ""
}

// writes reports whether the published file writes any resource with key.
func (m *member) writes(key config.Key) bool {
	f, err := config.Open(m.Published)
	fx.Must(m.c.t, err)
	for _, keys := range f.Shape().Rules {
		if keys[0].Named() == key.Named() {
			return true
		}
	}
	return false
}

// saveStale saves an old source over the new one, first as it was and then with
// an edit. Its key must not write again, and the file must stay on that machine.
func saveStale(c *campaign) {
	for c.staleSource() == "" && !c.over() {
		c.edit(c.staticSource())
		c.converge((*campaign).staticSource)
	}
	if c.over() {
		return
	}
	c.keepConflicts = true
	defer func() { c.keepConflicts = false }()
	old := c.staleSource()
	for _, stale := range []string{old, staleComment + old} {
		m, key := pick(c, c.upgraded()...), c.secretsWriteKey(stale)
		c.note("fault: a stale save", m.Name, key)
		c.courier(m)(stale)
		held := func() bool {
			for _, other := range c.members {
				fx.Equal(c.t, "whether "+other.Name+" writes with a replaced key", other.writes(key), false)
				fx.Equal(c.t, "whether "+other.Name+" has the stale source", other.SourceText() == stale, other == m)
			}
			if m.says(status.ApprovalNeeded) && strings.Contains(m.status.Hint, "--allow=plaintext") && time.Since(m.mendedAt) > 2*time.Second {
				m.obey("approve plaintext", "approve", m.SourceHash(), "--allow=plaintext") // which must not be all that held it
			}
			return (m.says(status.ApprovalNeeded) || m.says(status.SourceConflict)) && strings.Contains(m.status.Hint, "--take=cluster")
		}
		if !c.await("the stale save to be held", held) {
			return
		}
		m.killDaemon(0)
		if !c.await("the hold to outlive the daemon", held) {
			return
		}
		reason := m.status.Reason
		m.Expect(0, "share", "--take=cluster", "--timeout=2m")
		if c.await("the newest source to be back", func() bool { return c.all((*member).hasGoodSource) }) {
			c.note(heldStaleSave, m.Name, reason)
		}
	}
}

// awaitScrub starts on a source that encrypts all that the client writes, some of
// which has been in plaintext. Once any member says Encrypted, none may be left.
func awaitScrub(c *campaign) {
	var compacted time.Time
	encrypted := func(m *member) bool { return m.condition(status.Encrypted).Status == status.True }
	if !c.await("etcd to be scrubbed", func() bool {
		if time.Since(compacted) > 10*time.Second { // as the API servers would within ten minutes
			c.etcd.Compact()
			compacted = time.Now()
		}
		return slices.ContainsFunc(c.members, encrypted)
	}) {
		return
	}
	fx.Equal(c.t, "whether a member says Encrypted over values in the clear", c.hasValuesInTheClear(), false)
	c.note(scrubbed)
}
