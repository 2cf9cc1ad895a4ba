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
				keys = appendNew(keys, withEndpointOf(p.Published, key))
			}
		}
		return keys
	})
}

// withEndpointOf returns f's provider of the same name as a KMS key, or else key.
func withEndpointOf(f *config.File, key config.Key) config.Key {
	if f != nil && key.Provider.IsKMS() {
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

// led returns keys with first at the front.
func led(first config.Key, keys []config.Key) []config.Key {
	return appendNew([]config.Key{first}, keys...)
}
