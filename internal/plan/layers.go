package plan

import (
	"maps"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// kube-apiserver's rules, which this file works within: a KMS provider and a
// wildcard may each be in one block only; a name may be in several, and gets all
// their keys in order; and nothing may be listed with or after a wildcard that covers it.

func covers(wildcard, pattern string) bool {
	return wildcard != pattern && (wildcard == config.Everything || wildcard == groupWildcard(pattern))
}

func groupWildcard(pattern string) string {
	_, group := resource.Split(pattern)
	return "*." + group
}

func shareKMS(a, b []config.Key) bool {
	return slices.ContainsFunc(a, func(key config.Key) bool { return key.Provider.IsKMS() && slices.Contains(b, key) })
}

// pooled adds the readers that patterns cannot help sharing with a wildcard whose
// KMS they need. A name from another group can join the wildcard's block; any
// other pattern has to be served just as the wildcard is. With eager set, so are
// the names that write as it does, which can untie a knot in the blocks' order.
func (p planner) pooled(want layout, eager bool) layout {
	l, changed := maps.Clone(want), true
	give := func(to, from string) {
		if !within(l[from], l[to]) {
			l[to], changed = appendNew(slices.Clone(l[to]), l[from]...), true
		}
	}
	for changed {
		changed = false
		for _, wildcard := range slices.DeleteFunc(slices.Clone(p.patterns), func(pattern string) bool { return !config.IsWildcard(pattern) }) {
			for _, pattern := range p.patterns {
				if !shareKMS(l[wildcard], l[pattern]) {
					continue
				}
				give(pattern, wildcard)
				if config.IsWildcard(pattern) || covers(wildcard, pattern) {
					give(wildcard, pattern)
				}
				between := groupWildcard(pattern)
				if l[between] != nil && (wildcard == config.Everything || (eager && l[between][0] == l[pattern][0] && l[between][0] == l[wildcard][0])) {
					give(between, pattern)
				}
			}
		}
	}
	return l
}

// layered spreads each name over as many blocks as it takes to list every KMS once.
func (p planner) layered(want layout) []group {
	var writers, providers, readers, wildcards []group
	join := func(groups []group, pattern string, keys ...config.Key) []group {
		i := slices.IndexFunc(groups, func(g group) bool { return shareKMS(g.keys, keys) })
		if i < 0 {
			return append(groups, group{[]string{pattern}, keys})
		}
		groups[i].patterns = append(groups[i].patterns, pattern)
		return groups
	}
	needed := p.needed(want)
	for _, pattern := range needed {
		if config.IsWildcard(pattern) {
			wildcards = join(wildcards, pattern, want[pattern]...)
		}
	}
	for _, pattern := range slices.DeleteFunc(needed, config.IsWildcard) {
		write, rest := want[pattern][0], slices.Clone(want[pattern])
		hasWriter := write.Provider.IsKMS()
		for i, g := range wildcards {
			if shareKMS(g.keys, rest) {
				wildcards[i].patterns = append(g.patterns, pattern)
				rest = slices.DeleteFunc(rest, func(key config.Key) bool { return slices.Contains(g.keys, key) })
				// With another KMS to read, the name may be needed in an earlier block.
				elsewhere := slices.ContainsFunc(want[pattern], func(key config.Key) bool { return key.Provider.IsKMS() && !slices.Contains(g.keys, key) })
				hasWriter = hasWriter || (g.keys[0] == write && !elsewhere)
			}
		}
		if !hasWriter {
			writers = join(writers, pattern, write)
		}
		var static []config.Key
		for _, key := range rest {
			if key.Provider.IsKMS() {
				providers = join(providers, pattern, key)
			} else if key != write {
				static = append(static, key)
			}
		}
		if len(static) > 0 {
			readers = join(readers, pattern, static...)
		}
	}
	return ordered(want, slices.Concat(writers, providers, readers, wildcards))
}

// ordered puts each pattern's write key first, and each wildcard after what it
// covers. Where no order does that, the result does not serve want.
func ordered(want layout, pending []group) []group {
	var groups []group
	written := map[string]bool{}
	ready := func(g group) bool {
		return !slices.ContainsFunc(g.patterns, func(pattern string) bool {
			masks := func(other group) bool {
				return slices.ContainsFunc(other.patterns, func(c string) bool { return covers(pattern, c) })
			}
			return (!written[pattern] && want[pattern][0] != g.keys[0]) || (config.IsWildcard(pattern) && slices.ContainsFunc(pending, masks))
		})
	}
	for len(pending) > 0 {
		i := max(0, slices.IndexFunc(pending, ready))
		g := pending[i]
		pending = slices.Delete(pending, i, i+1)
		for _, pattern := range g.patterns {
			written[pattern] = true
		}
		if n := len(groups) - 1; n >= 0 && slices.Equal(groups[n].keys, g.keys) && !slices.ContainsFunc(g.patterns, config.IsWildcard) &&
			!slices.ContainsFunc(groups[n].patterns, config.IsWildcard) {
			groups[n].patterns = appendNew(groups[n].patterns, g.patterns...)
			continue
		}
		groups = append(groups, g)
	}
	return groups
}
