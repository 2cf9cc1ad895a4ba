package plan

import (
	"maps"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// group is one block of a derived file.
type group struct {
	classes []string
	keys    []config.Key
}

// express returns a file that serves want: the source's own bytes if they say
// the same, and otherwise a derived file. Its limit is that kube-apiserver lets
// a file name each KMS provider only once.
func (p planner) express(want layout) (*config.File, *status.Cause) {
	if p.alike(p.Source.Shape(), want.shape()) {
		return p.Source, nil
	}
	for _, groups := range [][]group{p.grouped(want), p.grouped(p.pooled(want)), p.layered(want)} {
		if f, err := config.Render(p.blocks(groups)); err == nil && p.serves(f.Shape(), want.shape()) {
			return f, nil
		}
	}
	return nil, status.Waiting.Because(status.NoSafeStep,
		"the next step needs one KMS name in two places, and kube-apiserver allows each name once in a file").
		WithHint("give the new KMS provider a name that the published file lacks, with one name for each block; " +
			"or first move the resources that are to share it to one write key, in one block")
}

// needed returns the classes that want treats unlike the wildcard above them.
// A file with no rule is invalid, so the source's rules stand in for none.
func (p planner) needed(want layout) []string {
	rest := maps.Clone(want)
	for _, class := range p.classes {
		delete(rest, class)
		if !slices.Equal(rest.shape().Keys(class), want[class]) {
			rest[class] = want[class]
		}
	}
	if len(rest) == 0 {
		return p.classes[:1]
	}
	return slices.DeleteFunc(slices.Clone(p.classes), func(class string) bool { return rest[class] == nil })
}

// grouped makes a block of each run of classes with the same keys. Names come
// before wildcards, which would mask them, so only the last block of names can
// take in a group's wildcard.
func (p planner) grouped(want layout) []group {
	var groups []group
	for _, class := range p.needed(want) {
		i := slices.IndexFunc(groups, func(g group) bool { return slices.Equal(g.keys, want[class]) })
		if i < 0 || class == config.Everything {
			groups = append(groups, group{[]string{class}, want[class]})
			continue
		}
		g := groups[i]
		g.classes = append(g.classes, class)
		if groups[i] = g; config.IsWildcard(class) {
			groups = append(slices.Delete(groups, i, i+1), g)
		}
	}
	return groups
}

// pooled gives classes that share a KMS and a write key all of each other's
// readers, so that one block serves them.
func (p planner) pooled(want layout) layout {
	pooled := maps.Clone(want)
	for range p.classes { // enough rounds for readers to spread along any chain
		for _, a := range p.classes {
			for _, b := range p.classes {
				shared := slices.ContainsFunc(pooled[a], func(k config.Key) bool { return k.Provider.IsKMS() && slices.Contains(pooled[b], k) })
				if keys := appendNew(slices.Clone(pooled[a]), pooled[b]...); shared && pooled[a][0] == pooled[b][0] && !hasNamesakes(keys) {
					pooled[a], pooled[b] = keys, keys
				}
			}
		}
	}
	return pooled
}

func hasNamesakes(keys []config.Key) bool {
	return slices.ContainsFunc(keys, func(a config.Key) bool {
		return slices.ContainsFunc(keys, func(b config.Key) bool { return a != b && a.Named() == b.Named() })
	})
}

// layered uses the rule that a resource in several blocks gets all their keys.
// Each key gets one block for all its classes, after the blocks of the write
// keys that must come before it. A wildcard cannot be listed twice, so
// wildcards stay whole.
func (p planner) layered(want layout) []group {
	var writers, readers, wildcards []group
	add := func(groups []group, class string, key config.Key) []group {
		i := slices.IndexFunc(groups, func(g group) bool { return g.keys[0] == key })
		if i < 0 {
			return append(groups, group{[]string{class}, []config.Key{key}})
		}
		groups[i].classes = append(groups[i].classes, class)
		return groups
	}
	for _, class := range p.needed(want) {
		if config.IsWildcard(class) {
			wildcards = append(wildcards, group{[]string{class}, want[class]})
			continue
		}
		for i, key := range want[class] {
			if i == 0 && !key.Provider.IsKMS() {
				writers = add(writers, class, key)
			} else {
				readers = add(readers, class, key)
			}
		}
	}
	written := func(class string) bool {
		return slices.ContainsFunc(writers, func(g group) bool { return slices.Contains(g.classes, class) })
	}
	for len(readers) > 0 {
		// With a cycle of write keys none is ready, and the result is not used.
		i := max(0, slices.IndexFunc(readers, func(g group) bool {
			return !slices.ContainsFunc(g.classes, func(class string) bool { return want[class][0] != g.keys[0] && !written(class) })
		}))
		writers = append(writers, readers[i])
		readers = slices.Delete(readers, i, i+1)
	}
	return append(writers, wildcards...)
}

// blocks looks up each key's definition, preferring the source's.
func (p planner) blocks(groups []group) []config.Block {
	files := append([]*config.File{p.Source}, p.held()...)
	blocks := make([]config.Block, len(groups))
	for i, g := range groups {
		blocks[i].Resources = g.classes
		for _, key := range g.keys {
			entry := config.Entry{Key: key} // identity needs no definition
			for _, f := range files {
				if e, ok := f.Entry(key); ok {
					entry = e
					break
				}
			}
			blocks[i].Entries = append(blocks[i].Entries, entry)
		}
	}
	return blocks
}
