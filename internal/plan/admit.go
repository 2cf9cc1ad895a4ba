package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Admit decides whether the API server could be given exactly the source now.
// The Decision is not Blocked if so.
func Admit(in Input) Decision {
	p := newPlanner(in)
	if cause := p.forbidden(); cause != nil {
		return wait(cause)
	}
	return p.admit(in.Source.Shape(), in.Source)
}

// planner is an Input, with what every check needs worked out once.
type planner struct {
	Input
	classes []string
}

func newPlanner(in Input) planner { return planner{in, in.classes()} }

// slot is a key as a reader of one class of resources.
type slot struct {
	class string
	key   config.Key
}

// admit decides whether publishing next keeps the invariant. Where a name has
// to be proved, reader is the file that holds next's keys.
func (p planner) admit(next config.Shape, reader *config.File) Decision {
	first, promoted, dropped := p.Published == nil, p.promoted(next), p.dropped(next)
	if !first && len(promoted) == 0 && len(dropped) == 0 {
		return Decision{} // R grows and W stays, whatever the others are doing
	}
	if p.Frozen != nil {
		return wait(p.Frozen)
	}
	if len(p.Strangers) > 0 && !first {
		return wait(p.strangerCause())
	}
	if cause := p.readsWriters(next, dropped, reader); cause != nil {
		if cause.Reason == status.ApprovalNeeded && !p.Offline {
			// A KMS endpoint has moved without a trial, and stored objects may stand in for one.
			if d := p.unused(next, dropped, reader); d.Blocked() {
				return d
			}
		}
		return wait(cause)
	}
	if cause := p.peersRead(promoted); cause != nil {
		return wait(cause)
	}
	if first {
		return p.readsStored(next, reader)
	}
	return p.unused(next, dropped, reader)
}

// promoted returns the write keys of next that are not the published file's.
func (p planner) promoted(next config.Shape) []slot {
	var slots []slot
	for _, class := range p.classes {
		if key := next.WriteKey(class); p.Published == nil || key != p.Published.Shape().WriteKey(class) {
			slots = append(slots, slot{class, key})
		}
	}
	return slots
}

// dropped returns the keys that may be in use here, and that next lacks.
func (p planner) dropped(next config.Shape) []slot {
	var slots []slot
	held := p.heldLayout()
	for _, class := range p.classes {
		for _, key := range held[class] {
			if !next.Reads(class, key) {
				slots = append(slots, slot{class, key})
			}
		}
	}
	return slots
}

// verdict says whether a config reads what some member writes.
type verdict int

const (
	reads      verdict = iota
	lacks              // it has no key of that name
	mismatched         // its key of that name is another
	untried            // the KMS trial has not been made
)

func (p planner) verdict(reader string, shape config.Shape, writer string, s slot) verdict {
	own, found := shape.Find(s.class, s.key)
	switch {
	case isUnknown(shape) || !found:
		return lacks
	case !s.key.Provider.IsKMS() && !shape.Reads(s.class, s.key):
		return mismatched
	case !s.key.Provider.IsKMS() || reader == writer && own == s.key:
		return reads
	}
	switch passed, tried := p.Trials[Trial{reader, writer, own, s.key}]; {
	case !tried:
		return untried
	case !passed:
		return mismatched
	}
	return reads
}

// readsWriters checks that next reads all that any server may write. A key that
// the published file cannot read either is no reason to stand still.
func (p planner) readsWriters(next config.Shape, dropped []slot, reader *config.File) *status.Cause {
	var causes []*status.Cause
	for _, m := range p.members() {
		if (p.Published == nil || len(dropped) > 0) && slices.ContainsFunc(slices.Concat(m.Running, m.Draining), isUnknown) {
			causes = append(causes, p.unknownWriterCause(m))
		}
		for _, class := range p.classes {
			for _, key := range p.writersOf(m, class) {
				s := slot{class, key}
				atStake := p.Published == nil || slices.ContainsFunc(dropped, func(d slot) bool {
					return d.class == class && d.key.Named() == key.Named() && (d.key == key || key.Provider.IsKMS())
				})
				v := p.verdict(p.Self.Name, next, m.Name, s)
				if !atStake || v == reads || p.waivesTrial(m, v, key, reader) {
					continue
				}
				causes = append(causes, p.writerCause(m, s, v))
			}
		}
	}
	return worst(causes)
}

// writersOf is W(m). With no API server to watch, the published file is all that is known of it.
func (p planner) writersOf(m Member, class string) []config.Key {
	if m.Name == p.Self.Name && len(m.Running) == 0 && p.Published != nil {
		return []config.Key{p.Published.Shape().WriteKey(class)}
	}
	return m.writers(class)
}

// waivesTrial reports whether stored objects or the operator vouch for the new
// endpoint of a KMS that this server writes with. A failed trial is never waived.
func (p planner) waivesTrial(m Member, v verdict, key config.Key, reader *config.File) bool {
	return m.Name == p.Self.Name && v == untried && (p.approved(status.AllowDropKey) || p.decrypted(key, reader))
}

// peersRead checks that new write keys are in every other server's R.
func (p planner) peersRead(promoted []slot) *status.Cause {
	var causes []*status.Cause
	for _, m := range p.Peers {
		for _, s := range promoted {
			// Newest first: a mismatch in the published file says most.
			for _, shape := range slices.Backward(m.Running) {
				if v := p.verdict(m.Name, shape, p.Self.Name, s); v != reads {
					causes = append(causes, p.readerCause(m, shape, s, v))
					break
				}
			}
		}
	}
	return worst(causes)
}
