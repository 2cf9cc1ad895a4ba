package plan

import (
	"cmp"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Next returns the next step from the published file towards the source, or
// what stands in its way.
func Next(in Input) Decision {
	p := newPlanner(in)
	d := p.next()
	if d.Step == nil && d.Ask == nil && p.ambiguous() {
		d = p.propose(p.Published)
	}
	switch {
	case d.Step == nil:
		return d
	case p.Paused != nil:
		return wait(p.Paused)
	}
	d = p.confirmable(d.Step)
	if d.Step == nil {
		return d
	}
	if err := Invariant(in, d.Step.File.Shape()); err != nil {
		return wait(status.Waiting.Because(status.UnsafeStep, "the next step (%s) was not published, because %w", d.Step.Summary, err).
			WithHint("this is a bug in keyturn, and no fault of the source: please report it, with the output of \"keyturn status -o json\""))
	}
	return d
}

func (p planner) next() Decision {
	if p.Published == nil {
		return p.first()
	}
	if p.Published.Hash() == p.Source.Hash() && len(p.dropped(p.Source.Shape())) == 0 {
		return wait(cmp.Or(p.unapprovedPlaintext(), p.lacksPeersWriteKey(), p.peerLacksWriteKey()))
	}
	published, held := p.Published.Shape(), p.heldKeys
	if d := p.forbidden(); d.Blocked() {
		return p.restoreReadersOr(held, d)
	}
	if reuses := p.reuses(); len(reuses) > 0 {
		return p.restoreReadersOr(held, p.repair(held, reuses))
	}

	moved := p.layoutOf(func(pattern string) []config.Key {
		var keys []config.Key
		for _, key := range held[pattern] {
			keys = append(keys, withEndpointOf(key, p.Source))
		}
		return keys
	})
	if !p.alike(moved.shape(), held.shape()) {
		return p.restoreReadersOr(held, p.try(moved))
	}

	staged, promoted := p.staging(held), p.promoting(held)
	if p.serves(published, promoted.shape()) {
		return p.retire(held)
	}
	// There is no use in staging a key that could never be promoted.
	promotion, cause := p.express(promoted)
	switch {
	case cause != nil:
		return p.restoreReadersOr(held, wait(cause))
	case p.serves(published, staged.shape()):
		return p.propose(promotion)
	case p.alone():
		d := p.propose(promotion)
		if d.Step != nil {
			return d
		}
		if d.Wait != nil && d.Wait.Reason == status.Verifying {
			return p.restoreReadersOr(held, d) // that takes seconds, and a stage would take a poll
		}
	}
	return p.restoreReadersOr(held, p.stage(held, promotion))
}

// staging writes as held does, and also reads the source's keys.
func (p planner) staging(held layout) layout {
	return p.layoutOf(func(pattern string) []config.Key {
		return appendNew(slices.Clone(held[pattern]), p.Source.Shape().Keys(pattern)...)
	})
}

// promoting writes as the source does, and also reads the held keys.
func (p planner) promoting(held layout) layout {
	return p.layoutOf(func(pattern string) []config.Key {
		return appendNew(slices.Clone(p.Source.Shape().Keys(pattern)), held[pattern]...)
	})
}

// stage adds the source's keys as readers, or takes a way round if no file can.
func (p planner) stage(held layout, promotion *config.File) Decision {
	f, cause := p.express(p.staging(held))
	switch {
	case cause == nil:
		return p.propose(f)
	case p.alone():
		return p.propose(promotion) // one server needs no stage, so this says what the promotion waits for
	}
	if writers, found := p.detour(held); found {
		return p.handOver(held, writers)
	}
	return wait(cause)
}

// lacksPeersWriteKey finds a peer's write key that this member lacks, as when a removed
// machine comes back. Which of the two is behind, only the operator knows.
func (p planner) lacksPeersWriteKey() *status.Cause {
	for _, m := range p.Peers {
		theirs, ok := m.Published()
		if p.MembersUnknown != nil || !ok || isUnknown(theirs) || theirs.Hash == Unencrypted.Hash {
			continue
		}
		for _, pattern := range p.patterns {
			s := keyUse{pattern, theirs.WriteKey(pattern)}
			if _, found := p.Published.Shape().Find(pattern, s.key); !found {
				return status.Waiting.Because(status.KeyMissing, "the config lacks %s, which %s is writing", describe([]keyUse{s}), p.serverOf(m)).
					WithHint(`the API server here cannot read those objects; give every machine the newest source, or, if %s is gone for good, run "keyturn member remove" with its name`, m.Name)
			}
		}
	}
	return nil
}

// peerLacksWriteKey finds a peer's API server that has turned out not to read what
// this one writes, as when it comes back with no encryption config.
func (p planner) peerLacksWriteKey() *status.Cause {
	for _, m := range p.Peers {
		if p.MembersUnknown != nil || len(m.Running) == 0 || isUnknown(m.Running[0]) {
			continue
		}
		for _, pattern := range p.patterns {
			s := keyUse{pattern, p.Published.Shape().WriteKey(pattern)}
			if _, found := m.Running[0].Find(pattern, s.key); !found {
				cause := status.Waiting.Because(status.PeerPending, "%s cannot read %s, which this one writes, and fails the requests for those objects",
					p.serverOf(m), describe([]keyUse{s})).
					WithHint(`run "keyturn status" on %s: it needs the newest source, and an API server that reads the published file`, m.Name)
				cause.WaitingFor = []string{m.Name}
				return cause
			}
		}
	}
	return nil
}

// alone reports whether there is one API server, which need not stage a key for others.
func (p planner) alone() bool {
	return p.MembersUnknown == nil && len(p.Peers) == 0 && len(p.Strangers) == 0
}

// restoreReadersOr returns a step that puts back the readers which someone has taken out of
// the published file, if d has no step of its own. Otherwise it returns d.
func (p planner) restoreReadersOr(held layout, d Decision) Decision {
	if d.Step == nil && !p.serves(p.Published.Shape(), held.shape()) {
		if mend := p.try(held); mend.Step != nil {
			return mend
		}
	}
	return d
}

// retire drops what the source no longer lists. A key that is still in use
// holds up only itself.
func (p planner) retire(held layout) Decision {
	source := p.Source.Shape()
	d := p.propose(p.Source)
	if d.Wait == nil || (d.Wait.Reason != status.KeyInUse && d.Wait.Reason != status.UnknownPath) {
		return d
	}
	// A key stays for all the resources that had it, which keeps their blocks
	// together. Plaintext stays readable only where there is some.
	keysInUse, usesNeeded := map[config.Key]bool{}, map[keyUse]bool{}
	for _, s := range p.dropped(source) {
		if _, unmapped := p.unmappedNeeding(source, s); unmapped || len(p.stranded(source, s)) > 0 {
			keysInUse[s.key], usesNeeded[s] = s.key != config.Plaintext, true
		}
	}
	rest := p.layoutOf(func(pattern string) []config.Key {
		return slices.DeleteFunc(slices.Clone(held[pattern]), func(key config.Key) bool {
			return !source.Reads(pattern, key) && !keysInUse[key] && !usesNeeded[keyUse{pattern, key}]
		})
	})
	if p.alike(rest.shape(), held.shape()) {
		return d
	}
	f, cause := p.express(rest)
	if cause != nil || len(p.dropped(f.Shape())) == 0 || !p.serves(held.shape(), f.Shape()) || p.admit(f.Shape(), p.Source).Blocked() {
		return d
	}
	return Decision{Step: p.step(f)}
}

// try proposes a file that serves want.
func (p planner) try(want layout) Decision {
	f, cause := p.express(want)
	if cause != nil {
		return wait(cause)
	}
	return p.propose(f)
}

// propose makes a step of f, if it is admitted.
func (p planner) propose(f *config.File) Decision {
	reader := f
	if p.Published == nil {
		reader = p.Source // which the scan was made with, before f could be known
	}
	if d := p.admit(f.Shape(), reader); d.Blocked() {
		return d
	}
	return Decision{Step: p.step(f)}
}

// ambiguous reports whether the published file's hash could also be that of an
// earlier publish, as after someone else has put an old file back.
func (p planner) ambiguous() bool {
	if p.Published == nil {
		return false
	}
	i := p.Self.Index(p.Published.Hash())
	return i >= 0 && i < len(p.Self.Running)-1
}

// confirmable makes sure that the hash which the server will report can only mean this
// publish. If it may still be running the same bytes from an earlier one, a copy
// with a comment added is published first.
func (p planner) confirmable(step *Step) Decision {
	if p.Published == nil || p.Self.Index(step.File.Hash()) < 0 {
		return Decision{Step: step}
	}
	for n := 1; ; n++ {
		f, err := step.File.Unique(n)
		if err != nil {
			return wait(status.Waiting.Because(status.NoSafeStep, "cannot make a marked copy of the next config: %w", err))
		}
		if f.Hash() == p.Published.Hash() && !p.ambiguous() {
			return wait(status.Converging.Because(status.NotLive, "the API server has yet to load a marked copy of the source"))
		}
		if p.Self.Index(f.Hash()) < 0 {
			step.File = f
			return Decision{Step: step}
		}
	}
}
