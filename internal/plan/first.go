package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// first plans a publish where there is no file yet. It starts from what is
// stored and what the servers write, for which it has only the source's keys
// and identity to offer.
func (p planner) first() Decision {
	if cause := p.tooLarge(); cause != nil {
		return wait(cause)
	}
	if d := p.namesAreFree(); d.Blocked() {
		return d
	}
	if p.MembersUnknown != nil {
		return wait(p.MembersUnknown)
	}
	if !p.Offline {
		if d := p.evidence(p.everything(p.Source)); d.Blocked() {
			return d
		}
	}
	if cause := p.unapprovedPlaintext(); cause != nil {
		return wait(cause)
	}
	return p.try(p.layoutOf(func(pattern string) []config.Key {
		keys, established := slices.Clone(p.Source.Shape().Keys(pattern)), p.established(pattern)
		if slices.Contains(established, config.Plaintext) || p.hasUnmappedPlaintext(pattern) {
			keys = appendNew(keys, config.Plaintext)
		}
		if p.writable(keyUse{pattern, keys[0]}, established) {
			return keys
		}
		// Write as the others do, until they can read the source's write key.
		for _, name := range established {
			key, found := layout{pattern: keys}.shape().Find(pattern, name)
			if found && (key != config.Plaintext || !p.encrypted(pattern)) && p.writable(keyUse{pattern, key}, established) {
				return withWriteKey(key, keys)
			}
		}
		return keys
	}))
}

func (p planner) writable(s keyUse, established []config.Key) bool {
	return p.peersRead([]keyUse{s}) == nil && (len(p.Strangers) == 0 || slices.Contains(established, s.key.Named()))
}
