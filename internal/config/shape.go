package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Everything is the pattern that matches every resource.
const Everything = "*.*"

// Shape is a config without its secrets: which keys serve which resources. It
// is never changed once built. Its JSON form is part of the state and ledger
// formats.
type Shape struct {
	// Hash is that of the file the shape came from, if there is one.
	Hash string `json:"hash,omitempty"`
	// Rules maps a pattern ("secrets", "deployments.apps", "*.apps", "*." or
	// "*.*") to its keys. The first key writes.
	Rules map[string][]Key `json:"rules,omitempty"`
}

var plaintextOnly = []Key{Plaintext}

// Keys returns the readers of a resource, write key first. Given a wildcard,
// it answers for the resources under it that no narrower rule names.
func (s Shape) Keys(resource string) []Key {
	if pattern, ok := Match(s.Rules, resource); ok {
		return s.Rules[pattern]
	}
	return plaintextOnly
}

// WriteKey returns the key that new objects of a resource are stored under.
func (s Shape) WriteKey(resource string) Key { return s.Keys(resource)[0] }

// Reads reports whether key, fingerprint included, is a reader of resource.
func (s Shape) Reads(resource string, key Key) bool { return slices.Contains(s.Keys(resource), key) }

// Encrypts reports whether any reader of resource is a key, and not identity.
func (s Shape) Encrypts(resource string) bool {
	return slices.ContainsFunc(s.Keys(resource), func(k Key) bool { return k != Plaintext })
}

// KeyNames returns Rules with each key as users see it, and nil if there are none.
func (s Shape) KeyNames() map[string][]string {
	if len(s.Rules) == 0 {
		return nil
	}
	names := map[string][]string{}
	for pattern, keys := range s.Rules {
		for _, key := range keys {
			names[pattern] = append(names[pattern], key.String())
		}
	}
	return names
}

// Find returns the first reader of resource that has key's provider and name.
func (s Shape) Find(resource string, key Key) (Key, bool) {
	for _, k := range s.Keys(resource) {
		if k.Named() == key.Named() {
			return k, true
		}
	}
	return Key{}, false
}

// names reports whether a reader of resource has key's provider and name.
func (s Shape) names(resource string, key Key) bool {
	_, found := s.Find(resource, key)
	return found
}

// Match returns the pattern in rules that governs resource, in kube-apiserver's
// order: the exact name, its group's wildcard, then "*.*".
func Match[V any](rules map[string]V, resource string) (string, bool) {
	if _, ok := rules[resource]; ok {
		return resource, true
	}
	_, group, _ := strings.Cut(resource, ".")
	if _, ok := rules["*."+group]; ok {
		return "*." + group, true
	}
	_, ok := rules[Everything]
	return Everything, ok
}

// IsWildcard reports whether a pattern stands for more than one resource.
func IsWildcard(pattern string) bool { return strings.HasPrefix(pattern, "*.") }

// Patterns splits all resources into classes that every one of the shapes
// treats alike, and returns a pattern for each: names, then group wildcards,
// then "*.*". That is also the order in which a file has to list them.
func Patterns(shapes ...Shape) []string {
	set := map[string]struct{}{Everything: {}}
	for _, s := range shapes {
		for pattern := range s.Rules {
			set[pattern] = struct{}{}
		}
	}
	breadth := func(pattern string) int {
		switch {
		case pattern == Everything:
			return 2
		case IsWildcard(pattern):
			return 1
		}
		return 0
	}
	return slices.SortedFunc(maps.Keys(set), func(a, b string) int { return cmp.Or(breadth(a)-breadth(b), strings.Compare(a, b)) })
}

// WriteKeys returns each write key once, in order of their names, and leaves out identity.
func (s Shape) WriteKeys() []Key { return s.distinct(func(keys []Key) []Key { return keys[:1] }) }

// AllKeys is WriteKeys with the keys that only read.
func (s Shape) AllKeys() []Key { return s.distinct(func(keys []Key) []Key { return keys }) }

func (s Shape) distinct(pick func([]Key) []Key) (all []Key) {
	for _, keys := range s.Rules {
		all = append(all, pick(keys)...)
	}
	slices.SortFunc(all, Key.Compare)
	return slices.DeleteFunc(slices.Compact(all), func(key Key) bool { return key == Plaintext })
}

// Compare orders keys by their names, and namesakes by their fingerprints.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.String(), other.String()), cmp.Compare(k.Fingerprint, other.Fingerprint))
}
