package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// layout is a config in the making: the keys of every class, write key first.
type layout map[string][]config.Key

func (l layout) shape() config.Shape { return config.Shape{Rules: l} }

func (p planner) layoutOf(keys func(class string) []config.Key) layout {
	l := make(layout, len(p.classes))
	for _, class := range p.classes {
		l[class] = keys(class)
	}
	return l
}

// heldLayout is the published file, with the readers of any that it displaced.
func (p planner) heldLayout() layout {
	return p.layoutOf(func(class string) []config.Key {
		var keys []config.Key
		for _, f := range p.held() {
			for _, key := range f.Shape().Keys(class) {
				// A file has room for one endpoint per KMS name.
				keys = appendNew(keys, withEndpointOf(key, p.held()...))
			}
		}
		return keys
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
	return !slices.ContainsFunc(p.classes, func(class string) bool {
		return have.WriteKey(class) != want.WriteKey(class) ||
			slices.ContainsFunc(want.Keys(class), func(key config.Key) bool { return !have.Reads(class, key) })
	})
}

// alike reports whether two configs differ at most in the order of their readers.
func (p planner) alike(a, b config.Shape) bool { return p.serves(a, b) && p.serves(b, a) }

// sameRole is alike for the keys of one class.
func sameRole(a, b []config.Key) bool {
	return a[0] == b[0] && within(a, b) && within(b, a)
}

func within(some, all []config.Key) bool {
	return !slices.ContainsFunc(some, func(key config.Key) bool { return !slices.Contains(all, key) })
}

// led returns keys with first at the front.
func led(first config.Key, keys []config.Key) []config.Key {
	return appendNew([]config.Key{first}, keys...)
}
