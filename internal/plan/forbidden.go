package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// maxUses bounds a source's pairs of a resource and a key. Every member records
// each pair of each config that it may be running, all in one value in etcd.
const maxUses = 1000

// forbidden is Blocked if no step may be taken towards the source.
func (p planner) forbidden() Decision {
	if cause := p.tooLarge(); cause != nil {
		return wait(cause)
	}
	if d := p.namesAreFree(); d.Blocked() && !p.Waives(FreeNames) {
		return d
	}
	return wait(p.unapprovedPlaintext())
}

// tooLarge lets a file that was adopted above the limit stay as large as it is.
func (p planner) tooLarge() *status.Cause {
	count := func(f *config.File) (uses int) {
		for _, keys := range f.Shape().Rules {
			uses += len(keys)
		}
		return uses
	}
	uses := count(p.Source)
	if uses <= maxUses || (p.Published != nil && uses <= count(p.Published)) {
		return nil
	}
	return status.Refused.Because(status.SourceInvalid, "the source has %s pairs of a resource and a key, and the limit is %s", text.Number(uses), text.Number(maxUses)).
		WithHint(`use a wildcard such as "*.apps" in place of many names, and leave out the keys that are not in use`)
}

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
