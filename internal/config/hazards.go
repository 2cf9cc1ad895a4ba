package config

import (
	"fmt"
	"slices"
)

// Hazards refuses a file that kube-apiserver would load, but that would then
// lose data.
func (f *File) Hazards(known ...*File) error {
	if slices.ContainsFunc(known, func(k *File) bool { return k != nil && k.Hash() == f.Hash() }) {
		return nil
	}
	for _, pattern := range Patterns(f.shape) {
		seen := map[Key]bool{}
		for _, k := range f.shape.Rules[pattern] {
			if seen[k.Named()] && k != Plaintext {
				return &Error{Cause: fmt.Sprintf("key %q is named twice for %q", k, pattern), Hint: "give each key its own name"}
			}
			seen[k.Named()] = true
		}
	}
	return nil
}
