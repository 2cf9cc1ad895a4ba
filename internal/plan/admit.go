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
	if d := p.forbidden(); d.Blocked() {
		return d
	}
	return p.admit(in.Source.Shape(), in.Source)
}

// planner is an Input, with what every check needs worked out once.
type planner struct {
	Input
	patterns []string
	// heldKeys writes as the published file does, and reads every held key.
	heldKeys layout
}

func newPlanner(in Input) planner {
	p := planner{Input: in, patterns: in.patterns()}
	p.heldKeys = p.heldLayout()
	return p
}

// keyUse is a key as a reader of one pattern.
type keyUse struct {
	pattern string
	key     config.Key
}

// candidate is a config that might be published next.
type candidate struct {
	next config.Shape
	// reader is the file that holds next's keys, for a scan to decrypt with.
	reader            *config.File
	promoted, dropped []keyUse
}

// rules are what a candidate has to pass, in the order in which it is useful to
// hear of them.
var rules = []func(planner, candidate) Decision{
	planner.knowsPeers,
	planner.knowsEveryServer,
	planner.readsWhatIsWritten,
	planner.writesWhatPeersRead,
	planner.readsWhatIsStored,
	planner.premisesHold,
}

// admit decides whether next may be published.
func (p planner) admit(next config.Shape, reader *config.File) Decision {
	c := candidate{next, reader, p.promoted(next), p.dropped(next)}
	if p.Published != nil && len(c.promoted) == 0 && len(c.dropped) == 0 {
		return Decision{} // more readers harm nobody, whatever the others are doing
	}
	for _, rule := range rules {
		if d := rule(p, c); d.Blocked() {
			return d
		}
	}
	return Decision{}
}

func (p planner) knowsPeers(candidate) Decision { return wait(p.MembersUnknown) }

// knowsEveryServer lets a first publish through, since members are set up one at a time.
func (p planner) knowsEveryServer(candidate) Decision {
	if len(p.Strangers) > 0 && p.Published != nil {
		return wait(p.strangerCause())
	}
	return Decision{}
}

// premisesHold lets a first publish through, since the API server may be waiting for it.
func (p planner) premisesHold(candidate) Decision {
	if p.Published == nil {
		return Decision{}
	}
	return wait(p.FailedPremise)
}

func (p planner) readsWhatIsWritten(c candidate) Decision {
	cause := p.readsWriters(c.next, c.dropped, c.reader)
	if cause != nil && cause.Reason == status.ApprovalNeeded && !p.Offline {
		// A KMS endpoint has moved without a trial, and stored objects may stand in for one.
		if d := p.unused(c.next, c.dropped, c.reader); d.Blocked() {
			return d
		}
	}
	return wait(cause)
}

func (p planner) writesWhatPeersRead(c candidate) Decision { return wait(p.peersRead(c.promoted)) }

func (p planner) readsWhatIsStored(c candidate) Decision {
	if p.Published == nil {
		return p.readsStored(c.next, c.reader)
	}
	return p.unused(c.next, c.dropped, c.reader)
}

// promoted returns the write keys of next that are not the published file's.
func (p planner) promoted(next config.Shape) []keyUse {
	var uses []keyUse
	for _, pattern := range p.patterns {
		if key := next.WriteKey(pattern); p.Published == nil || key != p.Published.Shape().WriteKey(pattern) {
			uses = append(uses, keyUse{pattern, key})
		}
	}
	return uses
}

// dropped returns the keys that may be in use here, and that next lacks.
func (p planner) dropped(next config.Shape) []keyUse {
	var uses []keyUse
	for _, pattern := range p.patterns {
		uses = append(uses, lacking(next, pattern, p.heldKeys[pattern])...)
	}
	return uses
}

// verdict says whether a config reads what some member writes.
type verdict int

const (
	reads      verdict = iota
	lacks              // it has no key of that name
	mismatched         // its key of that name is another
	untried            // the KMS trial has not been made
)

func (p planner) verdict(reader string, shape config.Shape, writer string, s keyUse) verdict {
	own, found := shape.Find(s.pattern, s.key)
	switch {
	case isUnknown(shape) || !found:
		return lacks
	case !s.key.Provider.IsKMS() && !shape.Reads(s.pattern, s.key):
		return mismatched
	case !s.key.Provider.IsKMS() || (reader == writer && own == s.key):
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
func (p planner) readsWriters(next config.Shape, dropped []keyUse, reader *config.File) *status.Cause {
	var causes []*status.Cause
	for _, m := range p.members() {
		if (p.Published == nil || len(dropped) > 0) && slices.ContainsFunc(slices.Concat(m.Running, m.Draining), isUnknown) {
			causes = append(causes, p.unknownWriterCause(m))
		}
		for _, pattern := range p.patterns {
			for _, key := range p.writersOf(m, pattern) {
				s := keyUse{pattern, key}
				atStake := p.Published == nil || slices.ContainsFunc(dropped, func(d keyUse) bool {
					return d.pattern == pattern && d.key.Named() == key.Named() && (d.key == key || key.Provider.IsKMS())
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

// writersOf returns the keys that m may be writing. With no API server to watch, the published file is all that is known of it.
func (p planner) writersOf(m Member, pattern string) []config.Key {
	if m.Name == p.Self.Name && len(m.Running) == 0 && p.Published != nil {
		return []config.Key{p.Published.Shape().WriteKey(pattern)}
	}
	return m.writers(pattern)
}

// waivesTrial reports whether stored objects or the operator vouch for the new
// endpoint of a KMS that this server writes with. A failed trial is never waived.
func (p planner) waivesTrial(m Member, v verdict, key config.Key, reader *config.File) bool {
	return m.Name == p.Self.Name && v == untried && (p.Waives(EndpointTrial) || p.decrypted(key, reader))
}

// peersRead checks that new write keys are read by all that every other server may be running.
func (p planner) peersRead(promoted []keyUse) *status.Cause {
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
