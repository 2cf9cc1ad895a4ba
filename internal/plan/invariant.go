package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Invariant returns how publishing next would break the invariant, or nil. A
// step answers only for what it changes: someone else may have broken a clause
// already, and putting that right is a step too.
//
// This is the second opinion on every step, so it repeats on purpose what the
// planner works out. It reads the Input's fields, and calls nothing in this
// package's other files but for its wording. A test holds it to that.
func Invariant(in Input, next config.Shape) error {
	c := change{in: in, next: next, first: in.Published == nil, servers: append([]Member{in.Self}, in.Peers...)}
	for _, c.pattern = range c.resourceClasses() {
		c.lost = c.lostKeys()
		c.promotes = c.first || next.WriteKey(c.pattern) != in.Published.Shape().WriteKey(c.pattern)
		if !c.promotes && len(c.lost) == 0 {
			continue
		}
		if err := cmp.Or(c.premisesAreVerified(), c.everyServerIsKnown(), c.othersReadItsWrites(), c.readsAllWrites(), c.readsAllStored()); err != nil {
			return fmt.Errorf("for %s, %w", Abridge([]string{c.pattern}), err)
		}
	}
	return nil
}

// change is what a step does to the resources of one pattern.
type change struct {
	in Input
	// servers are all the members, this one included.
	servers         []Member
	next            config.Shape
	pattern         string
	first, promotes bool
	// lost are the keys that may be in use here, and that next lacks.
	lost []config.Key
}

func (c change) premisesAreVerified() error {
	if c.in.FailedPremise != nil && !c.first {
		return errors.New("a premise is not verified")
	}
	return nil
}

// everyServerIsKnown is what lets the clauses speak of "every". All that is known
// of a stranger is that it reads what is stored or written already.
func (c change) everyServerIsKnown() error {
	writesAsOthersDo := c.first && c.isInUse(c.next.WriteKey(c.pattern))
	if c.in.MembersUnknown != nil || (len(c.in.Strangers) > 0 && !writesAsOthersDo) {
		return errors.New("not every API server is known")
	}
	return nil
}

// othersReadItsWrites is clause 1, with this server as the writer.
func (c change) othersReadItsWrites() error {
	key := c.next.WriteKey(c.pattern)
	for _, peer := range c.in.Peers {
		for _, running := range peer.Running {
			if c.promotes && !c.decrypts(peer, running, c.in.Self, c.pattern, key) {
				return fmt.Errorf("member %q may be running a config that cannot read %s", peer.Name, label(key))
			}
		}
	}
	return nil
}

// readsAllWrites is clause 1 with this server as the reader, and clause 2.
func (c change) readsAllWrites() error {
	if !c.first && len(c.lost) == 0 {
		return nil
	}
	for _, m := range c.servers {
		for _, shape := range c.mayWriteWith(m) {
			if shape.Hash == Unknown.Hash {
				return fmt.Errorf("member %q may be writing any key", m.Name)
			}
			key := shape.WriteKey(c.pattern)
			if c.losesReaderOf(key) && !c.decrypts(c.in.Self, c.next, m, c.pattern, key) && !c.newEndpointIsVouchedFor(m, key) {
				return fmt.Errorf("member %q may be writing %s, which the file cannot read", m.Name, label(key))
			}
		}
	}
	return nil
}

// readsAllStored is clause 3. With no etcd, a first publish has nothing to go by.
func (c change) readsAllStored() error {
	if c.allows(status.AllowDropKey, Scan) || (c.first && c.in.Offline) || (!c.first && len(c.lost) == 0) {
		return nil
	}
	stored := c.in.Stored
	if stored == nil || stored.Failure != nil || !slices.Contains(stored.Question.Wanted, classOf(c.pattern, stored.Question.Patterns)) {
		return errors.New("no scan shows what is stored")
	}
	for _, u := range stored.Unmapped {
		if _, named := c.next.Find(c.pattern, u.Key); c.losesName(u.Key) && !named && config.IsWildcard(c.pattern) {
			return fmt.Errorf("a value of no known resource is stored under %s, which the file cannot read", label(u.Key))
		}
	}
	for _, u := range c.storedObjects() {
		if c.strands(u) {
			return fmt.Errorf("objects are stored under %s, which the file cannot read", label(u.Key))
		}
	}
	return nil
}

// strands reports whether the step leaves objects unreadable that were not before.
func (c change) strands(u Usage) bool {
	mayLeaveLost := c.allows(status.AllowUnreadable, LostObjects)
	switch {
	case !c.first && !c.losesName(u.Key):
		return false
	case c.first && (c.readsAsWellAsEveryServer(u) || (mayLeaveLost && c.noOtherConfigReads(u))):
		return false
	case mayLeaveLost:
		u.Objects -= u.Lost
		u.Unreadable -= u.Lost
	}
	_, named := c.next.Find(u.Resource, u.Key)
	proved := u.Key == config.Plaintext || (c.in.Stored.Question.Reader != nil && u.Unreadable == 0)
	return u.Objects > 0 && (!named || !proved)
}
