package plan

import (
	"maps"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/resource"
)

// kube-apiserver's rules, which this file works within: a KMS provider and a
// wildcard may each be in one block only; a name may be in several, and gets all
// their keys in order; and nothing may be listed with or after a wildcard that covers it.

func covers(wildcard, class string) bool {
	return wildcard != class && (wildcard == config.Everything || wildcard == groupWildcard(class))
}

func groupWildcard(class string) string {
	_, group := resource.Split(class)
	return "*." + group
}

func shareKMS(a, b []config.Key) bool {
	return slices.ContainsFunc(a, func(key config.Key) bool { return key.Provider.IsKMS() && slices.Contains(b, key) })
}

// pooled adds the readers that classes cannot help sharing with a wildcard whose
// KMS they need. A name from another group can join the wildcard's block; any
// other class has to be served just as the wildcard is. With eager set, so are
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
		for _, wildcard := range slices.DeleteFunc(slices.Clone(p.classes), func(class string) bool { return !config.IsWildcard(class) }) {
			for _, class := range p.classes {
				if !shareKMS(l[wildcard], l[class]) {
					continue
				}
				give(class, wildcard)
				if config.IsWildcard(class) || covers(wildcard, class) {
					give(wildcard, class)
				}
				between := groupWildcard(class)
				if l[between] != nil && (wildcard == config.Everything || eager && l[between][0] == l[class][0] && l[between][0] == l[wildcard][0]) {
					give(between, class)
				}
			}
		}
	}
	return l
}

// layered spreads each name over as many blocks as it takes to list every KMS once.
func (p planner) layered(want layout) []group {
	var writers, providers, readers, wildcards []group
	join := func(groups []group, class string, keys ...config.Key) []group {
		i := slices.IndexFunc(groups, func(g group) bool { return shareKMS(g.keys, keys) })
		if i < 0 {
			return append(groups, group{[]string{class}, keys})
		}
		groups[i].classes = append(groups[i].classes, class)
		return groups
	}
	needed := p.needed(want)
	for _, class := range needed {
		if config.IsWildcard(class) {
			wildcards = join(wildcards, class, want[class]...)
		}
	}
	for _, class := range slices.DeleteFunc(needed, config.IsWildcard) {
		write, rest := want[class][0], slices.Clone(want[class])
		hasWriter := write.Provider.IsKMS()
		for i, g := range wildcards {
			if shareKMS(g.keys, rest) {
				wildcards[i].classes = append(g.classes, class)
				rest = slices.DeleteFunc(rest, func(key config.Key) bool { return slices.Contains(g.keys, key) })
				// With another KMS to read, the name may be needed in an earlier block.
				elsewhere := slices.ContainsFunc(want[class], func(key config.Key) bool { return key.Provider.IsKMS() && !slices.Contains(g.keys, key) })
				hasWriter = hasWriter || g.keys[0] == write && !elsewhere
			}
		}
		if !hasWriter {
			writers = join(writers, class, write)
		}
		var static []config.Key
		for _, key := range rest {
			if key.Provider.IsKMS() {
				providers = join(providers, class, key)
			} else if key != write {
				static = append(static, key)
			}
		}
		if len(static) > 0 {
			readers = join(readers, class, static...)
		}
	}
	return ordered(want, slices.Concat(writers, providers, readers, wildcards))
}

// ordered puts each class's write key first, and each wildcard after what it
// covers. Where no order does that, the result does not serve want.
func ordered(want layout, pending []group) []group {
	var groups []group
	written := map[string]bool{}
	ready := func(g group) bool {
		return !slices.ContainsFunc(g.classes, func(class string) bool {
			masks := func(other group) bool {
				return slices.ContainsFunc(other.classes, func(c string) bool { return covers(class, c) })
			}
			return !written[class] && want[class][0] != g.keys[0] || config.IsWildcard(class) && slices.ContainsFunc(pending, masks)
		})
	}
	for len(pending) > 0 {
		i := max(0, slices.IndexFunc(pending, ready))
		g := pending[i]
		pending = slices.Delete(pending, i, i+1)
		for _, class := range g.classes {
			written[class] = true
		}
		if n := len(groups) - 1; n >= 0 && slices.Equal(groups[n].keys, g.keys) && !slices.ContainsFunc(g.classes, config.IsWildcard) &&
			!slices.ContainsFunc(groups[n].classes, config.IsWildcard) {
			groups[n].classes = appendNew(groups[n].classes, g.classes...)
			continue
		}
		groups = append(groups, g)
	}
	return groups
}
