package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// reuse is a key of the source whose name has stood for another secret here.
//
// That is nearly always a mistake: stored objects and backups name their key,
// and would be handed to the wrong one. But where the mistake came before
// keyturn did, the source is the repair, and only the stored objects can tell.
type reuse struct {
	keyUse
	// held means that the other secret is held, and not only archived.
	held bool
}

func (p planner) reuses() (found []reuse) {
	shapes := slices.Concat([]config.Shape{p.Source.Shape()}, p.Archived, shapesOf(p.held()))
	for _, pattern := range config.Patterns(shapes...) {
		found = append(found, p.reusesFor(pattern)...)
	}
	return found
}

func (p planner) reusesFor(pattern string) (found []reuse) {
	held := shapesOf(p.held())
	for _, key := range p.Source.Shape().Keys(pattern) {
		// The archive may have both secrets, after someone else's edit. That
		// does not free the name while the other secret is in use.
		names := func(shape config.Shape) bool {
			_, found := shape.Find(pattern, key)
			return found
		}
		reads := func(shape config.Shape) bool { return shape.Reads(pattern, key) }
		among, isHeld := p.Archived, slices.ContainsFunc(held, names)
		if isHeld {
			among = held
		}
		if key.Provider.IsStatic() && slices.ContainsFunc(among, names) && !slices.ContainsFunc(among, reads) {
			found = append(found, reuse{keyUse{pattern, key}, isHeld})
		}
	}
	return found
}

// ReusedName is the part of Admit that needs no published file: the source's
// size, and its names. If there is an in.Stored, it is of everything, as the source
// reads it.
func ReusedName(in Input) *status.Cause {
	p := newPlanner(in)
	if cause := p.tooLarge(); cause != nil {
		return cause
	}
	d := p.namesAreFree()
	if d.Ask != nil {
		p.Stored = &Stored{Question: *d.Ask}
		if in.Stored != nil {
			p.Stored.Usage = in.Stored.Usage
		}
		d = p.namesAreFree()
	}
	return d.Wait
}

// namesAreFree refuses a reused name, unless a scan shows that it is a repair.
func (p planner) namesAreFree() Decision {
	reuses := p.reuses()
	if len(reuses) == 0 {
		return Decision{}
	}
	if p.Offline || p.MembersUnknown != nil {
		return wait(reuses[0].refusal())
	}
	switch d := p.evidence(p.repairQuestion(reuses)); {
	case d.Ask != nil:
		return d
	case d.Wait != nil:
		return wait(reuses[0].refusal())
	}
	for _, r := range reuses {
		if cause := p.unproved(r); cause != nil {
			return wait(cause)
		}
	}
	return Decision{}
}

// repairQuestion also covers whatever the repair's steps ask, as a decision gets one scan.
func (p planner) repairQuestion(reuses []reuse) Question {
	q := p.everything(p.Source)
	if p.Published != nil {
		q.Wanted = slices.DeleteFunc(slices.Clone(p.patterns), func(pattern string) bool {
			return !slices.ContainsFunc(reuses, func(r reuse) bool { return p.Source.Shape().Reads(pattern, r.key) })
		})
	}
	if p.Waives(LostObjects) {
		q.Held = p.files()
	}
	return q
}

// unproved objects unless objects are stored under the name, and the source's secret
// reads them all. There may be none if a peer has made the repair, and moved them.
func (p planner) unproved(r reuse) *status.Cause {
	var read, unread int64
	sameKey := func(other reuse) bool { return other.key == r.key }
	for _, u := range p.Stored.Usage {
		if u.Key == r.key.Named() && slices.ContainsFunc(p.reusesFor(u.Resource), sameKey) {
			read += u.Objects - u.Unreadable
			unread += u.Unreadable - u.Lost
		}
	}
	switch {
	case read == 0 && (unread > 0 || !slices.ContainsFunc(p.Peers, func(m Member) bool { return m.publishes(r.keyUse) })):
		return r.refusal()
	case unread > 0:
		return status.Refused.Because(status.KeyNameReused, "key %q (%s, %s) has another secret than it had here, and reads only %s of the %s stored under that name",
			r.key.Name, r.key.Provider, text.Safe(r.pattern), text.Number(read), text.Count(read+unread, "object")).
			WithHint(`first use a source with a new key before the secret that reads the rest, and run "keyturn rewrite"; then put this secret in that one's place; `+
				`if no secret reads the rest, run %s`, p.approval(status.AllowUnreadable))
	}
	return nil
}

func (m Member) publishes(s keyUse) bool {
	published, _ := m.Published()
	return published.Reads(s.pattern, s.key)
}

func (r reuse) refusal() *status.Cause {
	which, cost := "an archived", "backups made under that name would become unreadable"
	if r.held {
		which, cost = "the published", "the objects stored under it would become unreadable"
	}
	return status.Refused.Because(status.KeyNameReused, "key %q (%s, %s) has a different secret than %s key of that name; %s",
		r.key.Name, r.key.Provider, text.Safe(r.pattern), which, cost).
		WithHint(`give the new secret a new name, or run "keyturn rotate"`)
}

// repair puts the source's secrets under the names that they reuse. No file may
// have two secrets under one name, since aescbc sometimes takes the wrong one
// for the right one. So the servers first have to write under some other name.
func (p planner) repair(held layout, reuses []reuse) Decision {
	source := p.Source.Shape()
	isReused := func(key config.Key) bool {
		return slices.ContainsFunc(reuses, func(r reuse) bool { return r.key == key })
	}
	replacement := func(pattern string, key config.Key) config.Key {
		if namesake, found := source.Find(pattern, key); found && isReused(namesake) {
			return namesake
		}
		return key
	}

	writers := map[string]config.Key{}
	for _, pattern := range p.patterns {
		if writer := held[pattern][0]; replacement(pattern, writer) == writer {
			continue
		}
		next := keyUse{pattern, source.WriteKey(pattern)}
		if !isReused(next.key) {
			writers[pattern] = withEndpointOf(next.key, p.held()...)
			continue
		}
		// The source's own secret stands in, under a name that every member works out alike.
		standIn := next
		standIn.key.Name = next.key.SuffixedName()
		for _, m := range p.Peers {
			if m.publishes(next) && !m.publishes(standIn) {
				return wait(mismatchCause(m, next, "the API server here is still writing the other"))
			}
		}
		writers[pattern] = standIn.key
	}
	if len(writers) > 0 {
		return p.handOver(held, writers)
	}

	f, cause := p.express(p.layoutOf(func(pattern string) (keys []config.Key) {
		for _, key := range held[pattern] {
			keys = appendNew(keys, replacement(pattern, key))
		}
		for _, key := range source.Keys(pattern) {
			if isReused(key) {
				keys = appendNew(keys, key)
			}
		}
		return keys
	}))
	if cause != nil {
		return wait(cause)
	}
	// The scan was made with the source, which has the same secrets under those names.
	if d := p.admit(f.Shape(), p.Source); d.Blocked() {
		return d
	}
	return Decision{Step: p.step(f)}
}
