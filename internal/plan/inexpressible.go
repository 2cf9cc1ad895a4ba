package plan

import (
	"cmp"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

const (
	onlyOnce = "kube-apiserver allows each KMS name only once in a file"
	// detour always works, because a static key may be in any number of blocks.
	detour = "first use a source that gives %s one new static key and no KMS; once that is in sync, use this one" +
		"; if it returns to a KMS that wrote before, approve it with --allow=old-key on every member"
)

// inexpressibleCause names the KMS provider that would have to appear twice.
func (p planner) inexpressibleCause(want layout) *status.Cause {
	var uses []keyUse
	for _, pattern := range slices.Backward(p.patterns) { // wildcards are the likelier culprits
		for _, key := range want[pattern] {
			if key.Provider.IsKMS() {
				uses = append(uses, keyUse{pattern, key})
			}
		}
	}
	var split *status.Cause
	for i, a := range uses {
		for _, b := range uses[:i] {
			switch {
			case a.key.Name != b.key.Name:
			case a.key != b.key:
				return status.Waiting.Because(status.NoSafeStep, "the next step needs both %s and %s, and %s", label(b.key), label(a.key), onlyOnce).
					WithHint("give the source's provider a name that the published file lacks")
			case split == nil && want[a.pattern][0] != want[b.pattern][0]:
				split = p.splitCause(a.key, keyUse{a.pattern, want[a.pattern][0]}, keyUse{b.pattern, want[b.pattern][0]})
			}
		}
	}
	return cmp.Or(split, status.Waiting.Because(status.NoSafeStep, "the next step needs one KMS provider in two blocks, and %s", onlyOnce).
		WithHint(detour, "all the resources that have or get a KMS"))
}

// splitCause is for a KMS that two patterns with these write keys both have to read.
func (p planner) splitCause(kms config.Key, a, b keyUse) *status.Cause {
	cause := status.Waiting.Because(status.NoSafeStep, "the next step needs %s both where it writes %s and where it writes %s, and %s",
		label(kms), describe([]keyUse{a}), describe([]keyUse{b}), onlyOnce)
	if held := p.heldKeys.shape(); held.Reads(a.pattern, kms) || held.Reads(b.pattern, kms) {
		return cause.WithHint(detour, "both")
	}
	return cause.WithHint("give each of the two a KMS provider with a name of its own (they may share an endpoint), " +
		"or first use a source that gives both the same write key")
}
