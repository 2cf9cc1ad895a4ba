package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyturn-project/keyturn/internal/config"
)

// layout is a config in the making: the keys of every pattern, write key first.
type layout map[string][]config.Key

func (l layout) shape() config.Shape { return config.Shape{Rules: l} }

func (p planner) layoutOf(keys func(pattern string) []config.Key) layout {
	l := make(layout, len(p.patterns))
	for _, pattern := range p.patterns {
		l[pattern] = keys(pattern)
	}
	return l
}

// held returns the files whose keys may be in use here.
func (p planner) held() []*config.File {
	if p.Published != nil && p.Waives(OverwrittenKeys) {
		return []*config.File{p.Published}
	}
	return p.files()
}

func (p planner) heldLayout() layout {
	files := p.held()
	return p.layoutOf(func(pattern string) []config.Key {
		var keys []config.Key
		for _, f := range files {
			for _, key := range f.Shape().Keys(pattern) {
				// A file has room for one endpoint per KMS name.
				keys = append(keys, withEndpointOf(key, files...))
			}
		}
		return appendNew(nil, keys...)
	})
}

// withEndpointOf returns the files' first provider of the same name as a KMS key, or else key.
func withEndpointOf(key config.Key, files ...*config.File) config.Key {
	if !key.Provider.IsKMS() {
		return key
	}
	for _, f := range files {
		for _, e := range f.KMSEntries() {
			if e.Key.Named() == key.Named() {
				return e.Key
			}
		}
	}
	return key
}

// serves reports whether have writes as want does, and reads at least as much.
func (p planner) serves(have, want config.Shape) bool {
	return !slices.ContainsFunc(p.patterns, func(pattern string) bool {
		return have.WriteKey(pattern) != want.WriteKey(pattern) || !within(want.Keys(pattern), have.Keys(pattern))
	})
}

// alike reports whether two configs differ at most in the order of their readers.
func (p planner) alike(a, b config.Shape) bool { return p.serves(a, b) && p.serves(b, a) }

// sameRole is alike for the keys of one pattern.
func sameRole(a, b []config.Key) bool {
	return a[0] == b[0] && within(a, b) && within(b, a)
}

func within(some, all []config.Key) bool { return len(without(some, all)) == 0 }

// without returns those of keys that are not among others.
func without(keys, others []config.Key) []config.Key {
	return slices.DeleteFunc(slices.Clone(keys), sets.New(others...).Has)
}

// withWriteKey returns keys with first at the front.
func withWriteKey(first config.Key, keys []config.Key) []config.Key {
	return appendNew([]config.Key{first}, keys...)
}
