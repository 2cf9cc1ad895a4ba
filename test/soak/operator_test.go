//go:build soak

package soak

import (
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// learn notes what is about to be in a source, and that its keys may never be shown.
func (c *campaign) learn(source string) {
	c.known[source] = true
	for _, m := range c.members {
		m.Conceal(source)
	}
}

func (m *member) deliver(source string) {
	m.c.learn(source)
	m.Deliver(source)
}

// adopt takes a source that a rotation has made as the good one, and reports whether there was any.
func (c *campaign) adopt() bool {
	for _, m := range c.members {
		source := m.SourceText()
		if c.known[source] {
			continue
		}
		if _, err := config.Parse([]byte(source)); err != nil {
			c.t.Fatalf("keyturn has written a source on %s that is not a config: %v", m.Name, err)
		}
		c.learn(source)
		c.sources = append(c.sources, source)
		return true
	}
	return false
}

func (c *campaign) all(ok func(*member) bool) bool {
	return !slices.ContainsFunc(c.members, func(m *member) bool { return !ok(m) })
}

func (m *member) hasGoodSource() bool { return m.SourceText() == m.c.source() }

// insist delivers the good source where sharing is not meant to bring it: if a
// late delivery has displaced it everywhere, and over a file that is refused.
func (c *campaign) insist() {
	for _, m := range c.members {
		if !c.known[m.SourceText()] {
			return // a rotation has just begun, and is yet to be adopted
		}
		displaced := !slices.ContainsFunc(c.members, (*member).hasGoodSource)
		refused := m.status.Rejects() && m.status.SourceHash == m.SourceHash()
		if !m.hasGoodSource() && !c.keepConflicts && (displaced || refused) {
			c.note("mend: the source delivered again", m.Name, m.status.Reason)
			m.deliver(c.source())
		}
	}
}

// mend does what the status asks of an operator. It never approves drop-key.
func (m *member) mend() {
	s := m.status
	if time.Since(m.mendedAt) < 2*time.Second || s.SourceHash != m.SourceHash() {
		return
	}
	good := m.hasGoodSource()
	conflict := s.Reason == status.SourceConflict && !m.c.keepConflicts
	// The newest generation may have been lost with a state directory.
	stranded := s.Reason == status.SourceUnshared && strings.Contains(strings.Join(s.Warnings, "\n"), "--take=local")
	switch {
	case s.Reason == status.DuplicateMember && m.lostID:
		m.obey("member remove --force", "member", "remove", "--force", m.Name)
	case s.Reason == status.ApprovalNeeded && strings.Contains(s.Hint, "--allow=plaintext") && good:
		m.obey("approve plaintext", "approve", s.SourceHash, "--allow=plaintext")
	case s.Reason == status.ApprovalNeeded && strings.Contains(s.Hint, "--allow=old-key") && good:
		m.obey("approve old-key", "approve", s.SourceHash, "--allow=old-key")
	case (conflict || stranded) && good:
		m.obey("share --take=local", "share", "--take=local", "--timeout=1s")
	case conflict:
		m.obey("share --take=cluster", "share", "--take=cluster", "--timeout=1s")
	}
}

func (m *member) obey(what string, args ...string) {
	_, _, exit := m.Keyturn(args...)
	m.c.note("mend: "+what, m.Name, "exit status", exit)
	m.mendedAt = time.Now()
}
