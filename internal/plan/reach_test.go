package plan_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// patterns are what random configs list, narrowest first. Each of resources
// falls under the pattern at its index and under no narrower one.
var (
	patterns  = []string{"secrets", "configmaps", "deployments.apps", "*.", "*.apps", "*.*"}
	resources = []string{"secrets", "configmaps", "deployments.apps", "pods", "statefulsets.apps", "jobs.batch"}
)

// randomConfig returns a valid file made of words.
func randomConfig(r *rand.Rand, n *notation, words []string) *config.File {
	for {
		var blocks []string
		for _, pattern := range patterns {
			switch {
			case r.IntN(5) < 3:
			case len(blocks) > 0 && r.IntN(2) == 0:
				blocks[len(blocks)-1] = pattern + "," + blocks[len(blocks)-1]
			default:
				block := pattern + ":"
				for _, i := range r.Perm(len(words))[:1+r.IntN(3)] {
					block += " " + words[i]
				}
				blocks = append(blocks, block)
			}
		}
		if f, err := n.parse(strings.Join(blocks, "; ")); err == nil && f.Hazards() == nil {
			return f
		}
	}
}

// reachable reports whether there are valid files that read all the keys of
// both from and to: one that writes as to does and, if there are several
// members, one that writes as from does. It shares no code with the planner.
func reachable(from, to *config.File, several bool) bool {
	return overlapExists(to, from, to) && (!several || overlapExists(from, to, to))
}

// overlapExists searches for a file that writes as writer does and also reads as
// reader does. It tries every choice of patterns to list, with every way to deal
// the KMS providers into blocks.
func overlapExists(writer, reader, endpoints *config.File) bool {
	needs, entries := map[string][]config.Key{}, map[config.Key]config.Entry{config.Plaintext: {Key: config.Plaintext}}
	var providers []config.Key
	for _, pattern := range patterns {
		for _, f := range []*config.File{writer, reader} {
			for _, key := range f.Shape().Keys(pattern) {
				e, _ := f.Entry(key)
				for _, moved := range endpoints.KMSEntries() {
					if moved.Key.Named() == key.Named() {
						e, key = moved, moved.Key
					}
				}
				if needs[pattern] = union(needs[pattern], key); key != config.Plaintext {
					entries[key] = e
				}
				if key.Provider.IsKMS() {
					providers = union(providers, key)
				}
			}
		}
	}
	for listed := 1; listed < 1<<len(patterns); listed++ {
		rules, ok := rulesFor(needs, listed)
		if ok && anyDeal(nil, providers, func(deal [][]config.Key) bool { return fulfils(layOut(rules, deal, entries), needs) }) {
			return true
		}
	}
	return len(providers) == 0
}

// rulesFor hands the needs of each pattern that is not listed to the one that governs it.
func rulesFor(needs map[string][]config.Key, listed int) (map[string][]config.Key, bool) {
	rules := map[string][]config.Key{}
	for i, pattern := range patterns {
		if listed&(1<<i) != 0 {
			rules[pattern] = needs[pattern]
		}
	}
	for _, pattern := range patterns {
		rule, ok := config.Match(rules, pattern)
		if !ok && !slices.Equal(needs[pattern], []config.Key{config.Plaintext}) || ok && rules[rule][0] != needs[pattern][0] {
			return nil, false
		}
		if ok {
			rules[rule] = union(rules[rule], needs[pattern]...)
		}
	}
	return rules, true
}

// anyDeal tries every ordered list of ordered blocks.
func anyDeal(deal [][]config.Key, rest []config.Key, works func([][]config.Key) bool) bool {
	for i, key := range rest {
		others, last := slices.Delete(slices.Clone(rest), i, i+1), len(deal)-1
		if anyDeal(append(slices.Clip(deal), []config.Key{key}), others, works) ||
			last >= 0 && anyDeal(append(slices.Clone(deal[:last]), union(deal[last], key)), others, works) {
			return true
		}
	}
	return len(rest) == 0 && works(deal)
}

// layOut adds the static keys to a deal: a name's come in a block of their own
// as early as they can, and a wildcard's in the one block that it is in.
func layOut(rules map[string][]config.Key, deal [][]config.Key, entries map[config.Key]config.Entry) []config.Block {
	var blocks []config.Block
	done := map[string]bool{}
	add := func(keys []config.Key, listed ...string) {
		b := config.Block{Resources: listed}
		for _, key := range keys {
			b.Entries = append(b.Entries, entries[key])
		}
		if len(keys) > 0 {
			blocks = append(blocks, b)
		}
	}
	static := func(pattern string) []config.Key {
		done[pattern] = true
		return slices.DeleteFunc(slices.Clone(rules[pattern]), func(key config.Key) bool { return key.Provider.IsKMS() })
	}
	for _, name := range patterns[:3] {
		if rules[name] != nil && !rules[name][0].Provider.IsKMS() {
			add(static(name), name)
		}
	}
	for _, keys := range deal {
		listed := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
			return !slices.ContainsFunc(keys, func(key config.Key) bool { return slices.Contains(rules[pattern], key) })
		})
		for _, pattern := range listed {
			if config.IsWildcard(pattern) {
				if keys = union(keys, static(pattern)...); !rules[pattern][0].Provider.IsKMS() {
					keys = union(rules[pattern][:1], keys...)
				}
			}
		}
		if slices.Contains(listed, config.Everything) {
			for _, pattern := range patterns[3:5] {
				if !done[pattern] {
					add(static(pattern), pattern)
				}
			}
		}
		add(keys, listed...)
		for _, name := range listed {
			if !done[name] {
				add(static(name), name)
			}
		}
	}
	for _, pattern := range patterns {
		if !done[pattern] {
			add(static(pattern), pattern)
		}
	}
	return blocks
}

func fulfils(blocks []config.Block, needs map[string][]config.Key) bool {
	shape := config.ShapeOf(blocks)
	for pattern, keys := range needs {
		have := shape.Keys(pattern)
		if have[0] != keys[0] || len(union(have, keys...)) > len(have) {
			return false
		}
		for _, extra := range have {
			if !slices.Contains(keys, extra) && slices.ContainsFunc(have, func(k config.Key) bool { return k != extra && k.Named() == extra.Named() }) {
				return false
			}
		}
	}
	// Upstream's validation has the last word, but is slow.
	var earlier []string
	for _, b := range blocks {
		for _, pattern := range b.Resources {
			if _, masked := config.Match(wildcardsOf(earlier), pattern); masked {
				return false
			}
		}
		earlier = append(earlier, b.Resources...)
	}
	_, err := config.Render(blocks)
	return err == nil
}

func wildcardsOf(listed []string) map[string]bool {
	set := map[string]bool{}
	for _, pattern := range listed {
		if config.IsWildcard(pattern) {
			set[pattern] = true
		}
	}
	return set
}

func union(keys []config.Key, more ...config.Key) []config.Key {
	keys = slices.Clone(keys)
	for _, key := range more {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// The planner gives up only where an exhaustive search for a direct way does.
func TestNoSafeStepOnlyWhereNoFileExists(t *testing.T) {
	n := newNotation(func(name, variant string) string { return "unix:///" + name + variant })
	words := []string{"identity", "k1", "k2", "gcm:k1", "kms:a", "kms:b", "kms:c"}
	cases, stuck, detours := 3*(*seeds), 0, 0
	for seed := range cases {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		in := plan.Input{Published: randomConfig(r, n, words), Source: randomConfig(r, n, words)}
		several := seed%2 == 0
		if several {
			in.Strangers = []string{"b"}
		}
		_, obstacle := plan.Route(in)
		if obstacle != nil {
			stuck++
		}
		want := reachable(in.Published, in.Source, several)
		if !want && obstacle == nil && several && reachable(in.Published, in.Source, false) {
			detours++ // no one file stages the source's keys, but a way round leads there
			continue
		}
		if want != (obstacle == nil) || !want && obstacle.Reason != status.NoSafeStep {
			t.Errorf("seed %d: from [%s] to [%s], several %t: reachable is %t, but the obstacle is %v",
				seed, n.format(in.Published), n.format(in.Source), several, want, obstacle)
		}
	}
	if t.Logf("NoSafeStep for %d of %d pairs, and a way round for %d", stuck, cases, detours); stuck == 0 || stuck == cases {
		t.Error("the pairs are all of one kind")
	}
}
