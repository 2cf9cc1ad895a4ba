package plan

import (
	"cmp"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Rewritable says why stored objects cannot be moved to the source's write keys
// yet, or returns nil once every server has confirmed writing them. drained
// means that no write under another key can still land, so that a scan begun
// now has the last word.
func Rewritable(in Input) (cause *status.Cause, drained bool) {
	p, source := newPlanner(in), in.Source.Shape()
	differs := func(s config.Shape) bool { return !sameWriters(s, source) }
	if cause := cmp.Or(Doubt(in), UnapprovedOverwrite(in)); cause != nil {
		return cause, false
	}
	if p.Published == nil || differs(p.Published.Shape()) || slices.ContainsFunc(p.Self.Running, differs) {
		return status.Converging.Because(status.NotLive, "the API server is not writing the source's keys yet"), false
	}
	var causes []*status.Cause
	for _, m := range p.Peers {
		if published, _ := m.Published(); slices.ContainsFunc(m.Running, differs) {
			causes = append(causes, p.pending(m, !differs(published), "is not writing the source's keys yet"))
		}
	}
	if len(causes) > 0 {
		return worst(causes), false
	}
	return nil, !slices.ContainsFunc(p.members(), func(m Member) bool { return slices.ContainsFunc(m.Draining, differs) })
}

// Doubt says why not every API server is accounted for, or returns nil.
func Doubt(in Input) *status.Cause {
	if in.MembersUnknown == nil && len(in.Strangers) > 0 {
		return planner{Input: in}.strangerCause()
	}
	return cmp.Or(in.MembersUnknown, in.FailedPremise)
}
