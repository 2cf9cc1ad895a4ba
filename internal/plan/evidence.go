package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// evidence returns a Blocked Decision unless Stored answers q in full.
func (p planner) evidence(q Question) Decision {
	switch {
	case p.Stored == nil || !p.Stored.Question.Covers(q):
		return Decision{Ask: &q}
	case p.Stored.Failure != nil:
		return wait(status.Waiting.Because(status.NoEvidence, "cannot tell which keys are in use: %w", p.Stored.Failure))
	}
	return Decision{}
}

// decrypted reports whether reader has decrypted an object that is stored under key's name.
func (p planner) decrypted(key config.Key, reader *config.File) bool {
	return !p.evidence(Question{Patterns: p.patterns, Reader: reader}).Blocked() && p.scanDecrypted(key)
}

func (p planner) scanDecrypted(key config.Key) bool {
	return p.Stored != nil && p.Stored.Question.Reader != nil &&
		slices.ContainsFunc(p.Stored.Usage, func(u Usage) bool { return u.Key == key.Named() && u.Objects > u.Unreadable })
}

// unused checks that no stored object needs a dropped key.
func (p planner) unused(next config.Shape, dropped []keyUse, reader *config.File) Decision {
	if len(dropped) == 0 || p.Waives(Scan) {
		return Decision{}
	}
	if p.Offline {
		return wait(status.Waiting.Because(status.ApprovalNeeded,
			"the source drops %s, and without etcd there is no proof that nothing is stored under it", describe(dropped)).
			WithHint("give keyturn the etcd flags; or rewrite every object yourself, then run %s", p.approval(status.AllowDropKey)))
	}
	q := Question{Patterns: p.patterns}
	for _, s := range dropped {
		if !slices.Contains(q.Wanted, s.pattern) {
			q.Wanted = append(q.Wanted, s.pattern)
		}
		if _, namesake := next.Find(s.pattern, s.key); namesake {
			q.Reader = reader
		}
	}
	if p.Waives(LostObjects) {
		q.Reader, q.Held = reader, p.files()
	}
	if d := p.evidence(q); d.Blocked() {
		return d
	}
	var inUse, undecrypted []Usage
	for _, s := range dropped {
		if _, namesake := next.Find(s.pattern, s.key); namesake {
			undecrypted = append(undecrypted, p.stranded(next, s)...)
		} else {
			inUse = append(inUse, p.stranded(next, s)...)
		}
	}
	switch {
	case len(undecrypted) > 0:
		return wait(undecryptedCause(undecrypted, p.approval(status.AllowUnreadable)))
	case len(inUse) > 0:
		return wait(status.Waiting.Because(status.KeyInUse, "the source drops keys that are in use: %s", DescribeLosses(inUse)).
			WithHint(`run "keyturn rewrite" to move them to the write key (it names any that it cannot move), or put the key back in the source`))
	}
	return wait(p.readsUnmapped(next))
}

// stranded returns the stored objects that would be unreadable without s. A
// value shows only its key's name, so where next has another key of that name
// they are the ones that it did not decrypt.
func (p planner) stranded(next config.Shape, s keyUse) []Usage {
	_, namesake := next.Find(s.pattern, s.key)
	var rows []Usage
	for _, u := range p.Stored.Usage {
		if namesake {
			u.Objects = u.Unreadable
		}
		if p.Waives(LostObjects) {
			u.Objects -= u.Lost
		}
		if u.Objects > 0 && u.Key == s.key.Named() && patternOf(p.patterns, u.Resource) == s.pattern {
			rows = append(rows, u)
		}
	}
	return rows
}

// everything is the Question that a first publish asks.
func (p planner) everything(reader *config.File) Question {
	return Question{Patterns: p.patterns, Wanted: p.patterns, Reader: reader}
}

// readsStored checks a first publish, which nothing earlier vouches for.
func (p planner) readsStored(next config.Shape, reader *config.File) Decision {
	if p.Offline {
		return Decision{}
	}
	if d := p.evidence(p.everything(reader)); d.Blocked() {
		return d
	}
	if len(p.Strangers) > 0 {
		// All that is known of a stranger is that it reads what it already has to.
		for _, s := range p.promoted(next) {
			if !slices.Contains(p.established(s.pattern), s.key.Named()) {
				return wait(p.strangerCause())
			}
		}
	}
	if p.Waives(Scan) {
		return Decision{}
	}
	var missing, undecrypted []Usage
	for _, u := range p.Stored.Usage {
		if p.noWorse(next, u) || (p.Waives(LostObjects) && p.lostAlready(next, u)) {
			continue
		}
		if _, found := next.Find(u.Resource, u.Key); !found {
			missing = append(missing, u)
		} else if u.Unreadable > 0 && u.Key != config.Plaintext {
			u.Objects = u.Unreadable
			undecrypted = append(undecrypted, u)
		}
	}
	narrowest := func(rows []Usage) string {
		if slices.ContainsFunc(rows, func(u Usage) bool { return !p.lostAlready(next, u) }) {
			return p.approval(status.AllowDropKey)
		}
		return p.approval(status.AllowUnreadable)
	}
	switch {
	case len(missing) > 0:
		return wait(status.Refused.Because(status.KeyMissing, "the config lacks keys that are in use: %s", DescribeLosses(missing)).
			WithHint("add those keys as readers; if the objects are lost already, run %s", narrowest(missing)))
	case len(undecrypted) > 0:
		return wait(undecryptedCause(undecrypted, narrowest(undecrypted)))
	}
	return wait(p.readsUnmapped(next))
}

// noWorse reports whether there are configs in use, and next reads u's objects as well
// as each of them does. An object that none of them reads must not keep a member from joining.
func (p planner) noWorse(next config.Shape, u Usage) bool {
	compared := false
	for _, m := range p.members() {
		for _, shape := range m.Running {
			key, found := shape.Find(u.Resource, u.Key)
			if found && p.verdict(p.Self.Name, next, m.Name, keyUse{u.Resource, key}) != reads {
				return false
			}
			compared = compared || shape.Hash != Unencrypted.Hash
		}
	}
	return compared && len(p.Strangers) == 0
}

// lostAlready reports, for a first publish, whether what next cannot read of u
// is beyond every config that is in use or archived.
func (p planner) lostAlready(next config.Shape, u Usage) bool {
	known := p.Archived
	for _, m := range p.members() {
		known = slices.Concat(known, m.Running, m.Draining)
	}
	mayRead := func(shape config.Shape) bool {
		key, found := shape.Find(u.Resource, u.Key)
		return isUnknown(shape) || (found && !next.Reads(u.Resource, key))
	}
	return len(p.Strangers) == 0 && u.Key != config.Plaintext && !slices.ContainsFunc(known, mayRead)
}

// established returns the names of the keys that a pattern is already stored or written under.
func (p planner) established(pattern string) []config.Key {
	var keys []config.Key
	for _, m := range p.members() {
		for _, key := range m.writers(pattern) {
			keys = append(keys, key.Named())
		}
	}
	if p.Stored != nil {
		for _, u := range p.Stored.Usage {
			if patternOf(p.patterns, u.Resource) == pattern {
				keys = append(keys, u.Key)
			}
		}
	}
	return keys
}

func undecryptedCause(rows []Usage, approval string) *status.Cause {
	return status.Refused.Because(status.KeyMissing, "the config has keys of these names, but they do not decrypt %s", DescribeLosses(rows)).
		WithHint(`restore the secret or the KMS endpoint that they were written with ("keyturn scan" names them); if they are lost already, run %s`, approval)
}
