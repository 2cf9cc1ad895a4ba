package plan

import (
	"cmp"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/resource"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// forbidden says why no step may be taken towards the source, if there is a reason.
func (p planner) forbidden() *status.Cause { return cmp.Or(p.reusedName(), p.unapprovedPlaintext()) }

// UnapprovedOverwrite objects if someone else has published a file that stops
// encrypting a resource. That file has no more rights than a source.
func UnapprovedOverwrite(in Input) *status.Cause {
	if len(in.Overwritten) == 0 || in.Published == nil {
		return nil
	}
	if p := newPlanner(in); len(p.exposedBy(in.Published.Shape())) > 0 {
		return p.unapprovedPlaintext()
	}
	return nil
}

func (p planner) unapprovedPlaintext() *status.Cause {
	if exposed := p.exposedBy(p.Source.Shape()); len(exposed) > 0 {
		return status.Waiting.Because(status.ApprovalNeeded, "the source would store %s unencrypted", Abridge(exposed)).
			WithHint("list them with a key before identity; or, to decrypt them, run %s", p.approval(status.AllowPlaintext))
	}
	return nil
}

// reusedName refuses a new secret under an old name: stored objects and backups
// name their key, and would be handed to the wrong one.
func (p planner) reusedName() *status.Cause {
	source := p.Source.Shape()
	var held []config.Shape
	for _, f := range p.held() {
		held = append(held, f.Shape())
	}
	known := slices.Concat(held, p.Archived)
	for _, pattern := range config.Patterns(append(known, source)...) {
		for _, key := range source.Keys(pattern) {
			hasName := func(s config.Shape) bool { _, found := s.Find(pattern, key); return found }
			hasKey := func(s config.Shape) bool { return s.Reads(pattern, key) }
			// The archive may have both secrets, after someone else's edit. That
			// does not free the name while the other secret is in use.
			which, cost, among := "an archived", "backups made under that name would become unreadable", known
			if slices.ContainsFunc(held, hasName) {
				which, cost, among = "the published", "the objects stored under it would become unreadable", held
			}
			if key.Provider.IsKMS() || !slices.ContainsFunc(among, hasName) || slices.ContainsFunc(among, hasKey) {
				continue
			}
			return status.Refused.Because(status.KeyNameReused, "key %q (%s, %s) has a different secret than %s key of that name; %s",
				key.Name, key.Provider, text.Safe(pattern), which, cost).
				WithHint(`give the new secret a new name, or run "keyturn rotate"`)
		}
	}
	return nil
}

// exposedBy returns the patterns that are encrypted now, and that next would
// write in the clear with no approval.
func (p planner) exposedBy(next config.Shape) []string {
	if p.Waives(Encryption) {
		return nil
	}
	var patterns []string
	for _, pattern := range p.patterns {
		// An adopted file may list "secret" or "deployments", which protects nothing.
		_, group := resource.Split(pattern)
		misspelt := group == "" && !config.IsWildcard(pattern) && !resource.IsBuiltin(pattern)
		if !misspelt && next.WriteKey(pattern) == config.Plaintext && p.encrypted(pattern) {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

func (p planner) encrypted(pattern string) bool {
	if p.Published != nil {
		return slices.ContainsFunc(p.files(), func(f *config.File) bool { return f.Shape().WriteKey(pattern) != config.Plaintext })
	}
	// A first publish goes by what the servers write or, failing that, by what is stored.
	var keys []config.Key
	for _, m := range p.members() {
		keys = append(keys, m.writers(pattern)...)
	}
	if len(keys) > 0 {
		return !slices.Contains(keys, config.Plaintext)
	}
	return slices.ContainsFunc(p.established(pattern), func(k config.Key) bool {
		_, readable := p.Source.Shape().Find(pattern, k)
		// A key that the source lacks has a better message, unless that has been waived.
		return k != config.Plaintext && (readable || p.Waives(Scan) || p.Waives(LostObjects))
	})
}

// ReusedName is the part of Admit that needs no published file.
func ReusedName(in Input) *status.Cause { return newPlanner(in).reusedName() }
