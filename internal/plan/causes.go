package plan

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// worst returns the cause that most needs a person, waiting for all that the causes name.
func worst(causes []*status.Cause) *status.Cause {
	if len(causes) == 0 {
		return nil
	}
	cause := *slices.MaxFunc(causes, func(a, b *status.Cause) int {
		return slices.Index(status.Phases, a.Phase) - slices.Index(status.Phases, b.Phase)
	})
	cause.WaitingFor = nil
	for _, c := range causes {
		cause.WaitingFor = appendNew(cause.WaitingFor, c.WaitingFor...)
	}
	return &cause
}

// pending is a wait for a peer. No operator has to act if the peer is healthy and making progress.
func (p planner) pending(m Member, onItsWay bool, format string, args ...any) *status.Cause {
	cause := status.Converging.Because(status.PeerPending, "member %q %s", m.Name, fmt.Sprintf(format, args...))
	cause.WaitingFor = []string{m.Name}
	switch {
	case m.Trouble != "":
		cause.Phase, cause.Message = status.Waiting, cause.Message+": "+m.Trouble
		return cause.WithHint(`mend %s; if that machine is gone for good, run "keyturn member remove" with its name`, m.Name)
	case !onItsWay && m.SourceHash != p.Source.Hash():
		cause.Phase, cause.Message = status.Waiting, cause.Message+", and has another source"
		cause.NeedsSource = true
		return cause.WithHint("deliver the same source to %s", m.Name)
	}
	return cause
}

// readerCause explains why peer m, which may be running shape, holds up a write key.
func (p planner) readerCause(m Member, shape config.Shape, s keyUse, v verdict) *status.Cause {
	published, _ := m.Published()
	switch {
	case shape.Hash != published.Hash:
		return p.pending(m, true, "has not confirmed a config that reads %s", describe([]keyUse{s}))
	case v == mismatched && !p.isRepairing(m, s):
		return mismatchCause(m, s, "cannot decrypt what this member would write")
	case v == untried:
		return p.pending(m, true, "has not yet shown that it can decrypt %s", label(s.key))
	}
	return p.pending(m, false, "cannot read %s yet", describe([]keyUse{s}))
}

// isRepairing reports whether a peer with another secret under the name of s is
// on its way to the source's, so that the mismatch needs nobody.
func (p planner) isRepairing(m Member, s keyUse) bool {
	return s.key.Provider.IsStatic() && m.SourceHash == p.Source.Hash() && m.Trouble == ""
}

func mismatchCause(m Member, s keyUse, consequence string) *status.Cause {
	cause := status.Waiting.Because(status.PeerKeyMismatch, "member %q has a different secret under the name %s, and %s", m.Name, label(s.key), consequence).
		WithHint("put one secret under a new key name in the source of every machine")
	if s.key.Provider.IsKMS() {
		cause = status.Waiting.Because(status.PeerKeyMismatch, "the plugin behind %s on member %q does not share its key with this machine's, and %s", label(s.key), m.Name, consequence).
			WithHint("give both plugins the same key; if the key has to change, use a new provider name")
	}
	cause.WaitingFor = []string{m.Name}
	return cause
}

// writerCause explains why a key that m may write holds up a config that does not read it.
func (p planner) writerCause(m Member, s keyUse, v verdict) *status.Cause {
	self := m.Name == p.Self.Name
	published, watched := m.Published()
	current := !watched || published.WriteKey(s.pattern) == s.key
	switch {
	case v == mismatched && self && s.key.Provider.IsKMS():
		return status.Refused.Because(status.KeyMissing, "the new endpoint of %s cannot decrypt what the old one encrypts", label(s.key)).
			WithHint("give the new plugin a new provider name, and keyturn will move the objects to it")
	case v == mismatched && !self && current && !p.isRepairing(m, s):
		return mismatchCause(m, s, "writes what this member could not decrypt")
	case v == untried && self:
		remedy := "keep both plugins running until keyturn has tried one on the other"
		if p.Offline {
			remedy = "give keyturn the etcd flags"
		}
		return status.Waiting.Because(status.ApprovalNeeded, "%s has a new endpoint, and nothing shows that it decrypts what the old one encrypts", label(s.key)).
			WithHint("%s; or run %s", remedy, p.approval(status.AllowDropKey))
	case v == untried:
		return p.pending(m, true, "writes %s, and this machine's plugin has yet to decrypt a sample of that", label(s.key))
	case current && (self || p.Published == nil):
		return status.Refused.Because(status.KeyMissing, "the config lacks %s, which %s is writing", describe([]keyUse{s}), p.serverOf(m)).
			WithHint("keep that key as a reader until the new write key is live")
	case !self:
		return p.pending(m, !current, "may still write %s", describe([]keyUse{s}))
	case slices.ContainsFunc(m.Running, func(r config.Shape) bool { return r.WriteKey(s.pattern) == s.key }):
		return status.Converging.Because(status.NotLive, "the API server may still be writing %s", describe([]keyUse{s}))
	}
	return status.Converging.Because(status.Draining, "writes under %s may still be in flight", describe([]keyUse{s}))
}

func (p planner) unknownWriterCause(m Member) *status.Cause {
	switch {
	case m.Name != p.Self.Name:
		return p.pending(m, true, "has yet to confirm what its API server writes")
	case p.Published == nil && slices.ContainsFunc(m.Running, isUnknown):
		return status.Waiting.Because(status.APIServerElsewhere, "the API server runs an encryption config that keyturn has not seen").
			WithHint("copy that file to the published path, and keyturn will start from it")
	case slices.ContainsFunc(m.Running, isUnknown):
		return status.Converging.Because(status.NotLive, "the API server has yet to show what it writes")
	}
	return status.Converging.Because(status.Draining, "writes from before keyturn first saw the API server may still be in flight")
}

func (p planner) serverOf(m Member) string {
	if m.Name == p.Self.Name {
		return "the API server"
	}
	return fmt.Sprintf("member %q", m.Name)
}

func (p planner) strangerCause() *status.Cause {
	cause := status.Waiting.Because(status.UnknownAPIServer,
		"the API server on %s has no keyturn, so nothing shows which keys it reads and writes", Abridge(p.Strangers)).
		WithHint(`install keyturn there; if that machine is gone for good, run "keyturn member remove" with its name`)
	cause.WaitingFor = p.Strangers
	return cause
}

// label is a key's name as it may be shown.
func label(key config.Key) string { return text.Safe(key.String()) }

// describe writes "aescbc/key1 (secrets, configmaps), identity (secrets)".
func describe(uses []keyUse) string {
	var names []string
	patterns := map[string][]string{}
	for _, s := range uses {
		name := label(s.key)
		if patterns[name] == nil {
			names = append(names, name)
		}
		patterns[name] = append(patterns[name], s.pattern)
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%s)", name, Abridge(appendNew(nil, patterns[name]...)))
	}
	return strings.Join(names, ", ")
}

// Abridge joins names, and counts those that would make the list long.
func Abridge(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", Abridge(names[:most-1]), len(names)-most+1)
	}
	return text.Safe(strings.Join(names, ", "))
}

func appendNew[T comparable](list []T, items ...T) []T {
	seen := sets.New(list...)
	for _, item := range items {
		if !seen.Has(item) {
			seen.Insert(item)
			list = append(list, item)
		}
	}
	return list
}
