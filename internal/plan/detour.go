package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// handOver stages, and then promotes, write keys that are only a means to an end.
func (p planner) handOver(held layout, writers map[string]config.Key) Decision {
	staged, promoted := p.handingOver(held, writers)
	if p.alone() || p.serves(p.Published.Shape(), staged.shape()) {
		return p.try(promoted)
	}
	return p.try(staged)
}

func (p planner) handingOver(held layout, writers map[string]config.Key) (staged, promoted layout) {
	staged, promoted = p.layoutOf(held.shape().Keys), p.layoutOf(held.shape().Keys)
	for pattern, key := range writers {
		staged[pattern] = appendNew(slices.Clone(held[pattern]), key)
		promoted[pattern] = withWriteKey(key, held[pattern])
	}
	return staged, promoted
}

// detour finds write keys under which the source's keys can be staged.
//
// A KMS provider is in one block only, and a wildcard's block has one write key.
// So patterns that are to share a KMS with a wildcard first have to write
// alike, which takes a static key: that alone may be in any number of blocks.
// Only one that is or will be a write key is borrowed, and nothing is rewritten
// to it. Every member makes the same choice from the same files.
func (p planner) detour(held layout) (writers map[string]config.Key, found bool) {
	source, staged := p.Source.Shape(), p.staging(held)
	var tangled []string
	for _, pattern := range p.patterns {
		sharesWith := func(other string) bool {
			return other != pattern && (config.IsWildcard(pattern) || config.IsWildcard(other)) && shareKMS(staged[pattern], staged[other])
		}
		if slices.ContainsFunc(p.patterns, sharesWith) {
			tangled = append(tangled, pattern)
		}
	}
	var candidates []config.Key
	for _, shape := range []config.Shape{held.shape(), source} {
		for _, pattern := range tangled {
			if key := shape.WriteKey(pattern); key.Provider.IsStatic() {
				candidates = appendNew(candidates, key)
			}
		}
	}
	for _, key := range candidates {
		writers = map[string]config.Key{}
		for _, pattern := range tangled {
			writers[pattern] = key
		}
		if p.leadsOn(held, writers) {
			return writers, true
		}
	}
	return nil, false
}

// leadsOn reports whether files exist for handing over to writers, and for the
// source's stage and promotion after that.
func (p planner) leadsOn(held layout, writers map[string]config.Key) bool {
	source := p.Source.Shape()
	for pattern, key := range writers {
		confusable := func(other config.Key) bool { return other != key && other.Named() == key.Named() }
		// Writing plaintext again afterwards would take an approval.
		if source.WriteKey(pattern) == config.Plaintext || slices.ContainsFunc(slices.Concat(held[pattern], source.Keys(pattern)), confusable) {
			return false
		}
	}
	for _, next := range []func(layout) layout{
		func(l layout) layout { staged, _ := p.handingOver(l, writers); return staged },
		func(l layout) layout { _, promoted := p.handingOver(l, writers); return promoted },
		p.staging,
		p.promoting,
	} {
		f, cause := p.express(next(held))
		if cause != nil {
			return false
		}
		held = p.layoutOf(f.Shape().Keys)
	}
	return true
}
