package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Invariant returns how publishing next would break the invariant, or nil. A
// step answers only for what it changes: someone else may have broken a clause
// already, and the mend is a step too. It uses none of the planner's rules.
func Invariant(in Input, next config.Shape) error {
	p := newPlanner(in)
	for _, pattern := range p.patterns {
		c := change{planner: p, pattern: pattern, next: next, first: in.Published == nil}
		c.lost = without(p.heldKeys[pattern], next.Keys(pattern))
		c.promotes = c.first || next.WriteKey(pattern) != in.Published.Shape().WriteKey(pattern)
		if !c.promotes && len(c.lost) == 0 {
			continue
		}
		if err := cmp.Or(c.premisesHold(), c.everyServerIsKnown(), c.othersReadItsWrites(), c.readsAllWrites(), c.readsAllStored()); err != nil {
			return fmt.Errorf("for %s, %w", Abridge([]string{pattern}), err)
		}
	}
	return nil
}

// change is what a step does to the resources of one pattern.
type change struct {
	planner
	pattern         string
	next            config.Shape
	first, promotes bool
	// lost are the held keys that next lacks.
	lost []config.Key
}

func (c change) premisesHold() error {
	if c.Unverified != nil && !c.first {
		return errors.New("a premise is not verified")
	}
	return nil
}

// everyServerIsKnown is what lets the clauses speak of "every". A stranger is
// known to read only what is stored or written already.
func (c change) everyServerIsKnown() error {
	usual := c.first && slices.Contains(c.established(c.pattern), c.next.WriteKey(c.pattern).Named())
	if c.Unsure != nil || (len(c.Strangers) > 0 && !usual) {
		return errors.New("not every API server is known")
	}
	return nil
}

// othersReadItsWrites is clause 1, with this server as the writer.
func (c change) othersReadItsWrites() error {
	key := c.next.WriteKey(c.pattern)
	for _, m := range c.Peers {
		for _, shape := range m.Running {
			if c.promotes && c.verdict(m.Name, shape, c.Self.Name, keyUse{c.pattern, key}) != reads {
				return fmt.Errorf("member %q may be running a config that cannot read %s", m.Name, label(key))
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
	for _, m := range c.members() {
		if slices.ContainsFunc(slices.Concat(m.Running, m.Draining), isUnknown) {
			return fmt.Errorf("%s may be writing any key", c.serverOf(m))
		}
		for _, key := range c.writersOf(m, c.pattern) {
			hadIt := c.first || slices.ContainsFunc(c.lost, func(lost config.Key) bool { return portable(lost) == portable(key) })
			v := c.verdict(c.Self.Name, c.next, m.Name, keyUse{c.pattern, key})
			vouched := m.Name == c.Self.Name && v == untried && (c.Waives(EndpointTrial) || c.scanDecrypted(key))
			if hadIt && v != reads && !vouched {
				return fmt.Errorf("%s may be writing %s, which the file cannot read", c.serverOf(m), label(key))
			}
		}
	}
	return nil
}

// readsAllStored is clause 3. With no etcd, a first publish has nothing to go by.
func (c change) readsAllStored() error {
	if c.Waives(Scan) || (c.first && c.Offline) || (!c.first && len(c.lost) == 0) {
		return nil
	}
	if c.Stored == nil || c.Stored.Failure != nil || !c.Stored.Question.Wants(c.pattern) {
		return errors.New("no scan shows what is stored")
	}
	for _, u := range c.Stored.Unmapped {
		lost := slices.ContainsFunc(c.lost, func(lost config.Key) bool { return lost.Named() == u.Key })
		if _, named := c.next.Find(c.pattern, u.Key); lost && !named && config.IsWildcard(c.pattern) {
			return fmt.Errorf("a value of no known resource is stored under %s, which the file cannot read", label(u.Key))
		}
	}
	for _, u := range c.Stored.Usage {
		hadIt := slices.ContainsFunc(c.lost, func(lost config.Key) bool { return lost.Named() == u.Key }) || (c.first && !c.noWorse(c.next, u))
		if patternOf(c.patterns, u.Resource) != c.pattern || !hadIt {
			continue
		}
		if c.Waives(LostObjects) && c.first && c.lostAlready(c.next, u) {
			continue
		}
		if c.Waives(LostObjects) {
			u.Objects, u.Unreadable = u.Objects-u.Lost, u.Unreadable-u.Lost
		}
		_, named := c.next.Find(u.Resource, u.Key)
		proved := u.Key == config.Plaintext || (c.Stored.Question.Reader != nil && u.Unreadable == 0)
		if u.Objects > 0 && (!named || !proved) {
			return fmt.Errorf("objects are stored under %s, which the file cannot read", label(u.Key))
		}
	}
	return nil
}
