package plan

import (
	"maps"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// group is one block of a derived file.
type group struct {
	patterns []string
	keys     []config.Key
}

// express returns a file that serves want: the source's own bytes if they say
// the same, and otherwise a derived file. Its limit is that kube-apiserver lets
// a file name each KMS provider only once.
func (p planner) express(want layout) (*config.File, *status.Cause) {
	if p.alike(p.Source.Shape(), want.shape()) {
		return p.Source, nil
	}
	var oversize error
	// The plainest file first, and readers that want lacks only as a last resort.
	for _, groups := range []func() []group{
		func() []group { return p.grouped(want) },
		func() []group { return p.layered(want) },
		func() []group { return p.layered(p.pooled(want, false)) },
		func() []group { return p.layered(p.pooled(want, true)) },
	} {
		blocks := p.blocks(groups())
		if shape := config.ShapeOf(blocks); repeatsKMS(blocks) || !p.serves(shape, want.shape()) || p.confuses(shape, want) {
			continue
		}
		f, err := config.Render(blocks)
		if err == nil {
			return f, nil
		}
		if config.IsPastLimit(err) {
			oversize = err
		}
	}
	if oversize != nil {
		return nil, status.Waiting.Because(status.NoSafeStep, "the next step needs a file with both the published keys and the source's, which would be past a limit: %s", fault.Message(oversize)).
			WithHint("change fewer keys or resources at a time, and retire the keys that are not in use first")
	}
	return nil, p.inexpressibleCause(want)
}

// repeatsKMS finds the commonest reason for which upstream's validation refuses a
// file, without the cost of running it.
func repeatsKMS(blocks []config.Block) bool {
	seen := map[string]bool{}
	for _, b := range blocks {
		for _, e := range b.Entries {
			if e.Key.Provider.IsKMS() {
				if seen[e.Key.Name] {
					return true
				}
				seen[e.Key.Name] = true
			}
		}
	}
	return false
}

// confuses reports whether a reader that want lacks shares its name with
// another. aescbc sometimes takes the wrong key for the right one.
func (p planner) confuses(have config.Shape, want layout) bool {
	return slices.ContainsFunc(p.patterns, func(pattern string) bool {
		keys := have.Keys(pattern)
		return slices.ContainsFunc(without(keys, want[pattern]), func(a config.Key) bool {
			return slices.ContainsFunc(keys, func(b config.Key) bool { return a != b && a.Named() == b.Named() })
		})
	})
}

// needed returns the patterns that want treats unlike the wildcard above them.
// A file with no rule is invalid, so the source's rules stand in for none.
func (p planner) needed(want layout) []string {
	rest := maps.Clone(want)
	for _, pattern := range p.patterns {
		delete(rest, pattern)
		if !sameRole(rest.shape().Keys(pattern), want[pattern]) {
			rest[pattern] = want[pattern]
		}
	}
	if len(rest) == 0 {
		return p.patterns[:1]
	}
	return slices.DeleteFunc(slices.Clone(p.patterns), func(pattern string) bool { return rest[pattern] == nil })
}

// grouped makes a block of each run of patterns with the same keys. Names come
// before wildcards, which would mask them, so only the last block of names can
// take in a group's wildcard.
func (p planner) grouped(want layout) []group {
	var groups []group
	for _, pattern := range p.needed(want) {
		i := slices.IndexFunc(groups, func(g group) bool { return sameRole(g.keys, want[pattern]) })
		if i < 0 || pattern == config.Everything {
			groups = append(groups, group{[]string{pattern}, want[pattern]})
			continue
		}
		g := groups[i]
		g.patterns = append(g.patterns, pattern)
		groups[i] = g
		if config.IsWildcard(pattern) {
			groups = append(slices.Delete(groups, i, i+1), g)
		}
	}
	return groups
}

// blocks gives each key its definition.
func (p planner) blocks(groups []group) []config.Block {
	// A stand-in has another key's secret, so a static key's name plays no part.
	// The source's definition is entered last, and wins.
	type material struct {
		provider    config.Provider
		fingerprint string
		kmsName     string
	}
	materialOf := func(key config.Key) material {
		if key.Provider.IsKMS() {
			return material{key.Provider, key.Fingerprint, key.Name}
		}
		return material{provider: key.Provider, fingerprint: key.Fingerprint}
	}
	definitions := map[material]config.Entry{}
	for _, f := range slices.Backward(append([]*config.File{p.Source}, p.held()...)) {
		for _, b := range f.Blocks() {
			for _, e := range b.Entries {
				definitions[materialOf(e.Key)] = e
			}
		}
	}
	blocks := make([]config.Block, len(groups))
	for i, g := range groups {
		blocks[i].Resources = g.patterns
		for _, key := range g.keys {
			entry := definitions[materialOf(key)] // identity needs none
			entry.Key = key
			blocks[i].Entries = append(blocks[i].Entries, entry)
		}
	}
	return blocks
}
