package plan

import (
	"path"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Unmapped is a value at an etcd path of no known resource: another program's,
// or one of a Kubernetes newer than keyturn. Nobody can say which rule governs
// it, so it holds up the key that it names, and nothing else.
type Unmapped struct {
	Path string
	// Key has no fingerprint.
	Key config.Key
}

// mayFallUnder reports whether pattern could be the rule for the value.
func (u Unmapped) mayFallUnder(pattern string) bool {
	plural, _ := resource.Split(pattern)
	return config.IsWildcard(pattern) || (!resource.IsBuiltin(pattern) && strings.Contains(path.Dir(u.Path)+"/", "/"+plural+"/"))
}

// needs reports whether the value may be unreadable under next, which drops s.
// Plaintext is read by default, so only a rule for it can take that away.
func (u Unmapped) needs(next config.Shape, s keyUse) bool {
	_, namesake := next.Find(s.pattern, s.key)
	switch {
	case u.Key != s.key.Named():
		return false
	case u.Key == config.Plaintext:
		return u.mayFallUnder(s.pattern)
	}
	return !namesake || !u.Key.Provider.IsKMS() // a trial vouches for a new endpoint
}

// isLackedBy is needs for a first publish, which drops nothing that is known.
func (u Unmapped) isLackedBy(next config.Shape) bool {
	var lacking, reading bool
	for pattern := range next.Rules {
		_, found := next.Find(pattern, u.Key)
		lacking = lacking || (!found && u.mayFallUnder(pattern))
		reading = reading || found
	}
	return lacking && (!reading || u.Key == config.Plaintext)
}

// unmappedNeeding returns the first unmapped value that needs s.
func (p planner) unmappedNeeding(next config.Shape, s keyUse) (Unmapped, bool) {
	i := slices.IndexFunc(p.Stored.Unmapped, func(u Unmapped) bool { return u.needs(next, s) })
	if i < 0 {
		return Unmapped{}, false
	}
	return p.Stored.Unmapped[i], true
}

// hasUnmappedPlaintext reports whether pattern may have to read a plaintext value.
func (p planner) hasUnmappedPlaintext(pattern string) bool {
	return p.Stored != nil && slices.ContainsFunc(p.Stored.Unmapped, func(u Unmapped) bool {
		return u.Key == config.Plaintext && u.mayFallUnder(pattern)
	})
}

// UnknownPath objects if the source may not read one of in.Stored.Unmapped.
func UnknownPath(in Input) *status.Cause { return newPlanner(in).readsUnmapped(in.Source.Shape()) }

func (p planner) readsUnmapped(next config.Shape) *status.Cause {
	for _, s := range p.dropped(next) {
		if u, found := p.unmappedNeeding(next, s); found {
			return u.cause()
		}
	}
	for _, u := range p.Stored.Unmapped {
		if p.Published == nil && u.isLackedBy(next) && !p.nobodyReads(u) {
			return u.cause()
		}
	}
	return nil
}

// nobodyReads reports whether there are configs in use, and none has the
// value's key. Then it keeps no member from joining.
func (p planner) nobodyReads(u Unmapped) bool {
	compared := false
	for _, m := range p.members() {
		for _, shape := range m.Running {
			if isUnknown(shape) || (shape.Hash != Unencrypted.Hash && !u.isLackedBy(shape)) {
				return false
			}
			compared = compared || shape.Hash != Unencrypted.Hash
		}
	}
	return compared
}

func (u Unmapped) cause() *status.Cause {
	return status.Waiting.Because(status.UnknownPath,
		"the source lacks %s, which is named by the value at %q, a path of no resource that this keyturn knows", label(u.Key), u.Path).
		WithHint(`keep that key as a reader; or upgrade keyturn, if Kubernetes is newer; or, if it is a leftover, back etcd up and run: etcdctl del %s`,
			text.Safe(text.ShellWord(u.Path)))
}
