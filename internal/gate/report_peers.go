package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// cutOff reports whether the ledger could not be read when it was last tried.
func (g *Gate) cutOff() bool {
	err := g.members.err
	return err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, ledger.ErrConflict) &&
		ledgerCause(err).Reason != status.DuplicateMember
}

// withAllLacking makes a hint to deliver the source name every machine that it
// applies to. The plan explains a wait by one member alone.
func (g *Gate) withAllLacking(cause *status.Cause) *status.Cause {
	const deliver = "deliver the same source to "
	if g.members.ledger == nil || !strings.HasPrefix(cause.Hint, deliver) {
		return cause
	}
	var lacking, conflicting []string
	for _, name := range cause.WaitingFor {
		m := g.members.ledger.Members[name]
		if published, _ := m.Published(); m.SourceHash != g.sourceHash && (g.published == nil || !plan.SameKeys(published, g.published.Shape())) {
			if lacking = append(lacking, name); m.Reason == status.PeerPending && slices.Contains(m.WaitingFor, g.cfg.Name) {
				conflicting = append(conflicting, name)
			}
		}
	}
	amended := *cause
	switch {
	case len(conflicting) > 0:
		return amended.WithHint("the sources conflict, as this machine is waited for by %s in turn; choose one source and deliver it to every machine",
			strings.Join(conflicting, ", "))
	case len(lacking) > 0:
		return amended.WithHint(deliver+"%s", strings.Join(lacking, ", "))
	}
	return cause
}

// forJoiner puts first the likeliest mend for a new machine whose keys are not the cluster's.
func (g *Gate) forJoiner(cause *status.Cause) *status.Cause {
	l := g.members.ledger
	if l == nil || g.published != nil || cause.Reason != status.KeyMissing && cause.Reason != status.PeerKeyMismatch ||
		!slices.ContainsFunc(l.Names(), func(name string) bool { return name != g.cfg.Name && len(l.Members[name].Running) > 0 }) {
		return cause
	}
	amended := *cause
	return amended.WithHint("to join the cluster, copy the source from one of its members; or else %s", cause.Hint)
}

// peerWarnings keeps a machine that is in sync with its own source from looking
// as if the whole cluster were.
func (g *Gate) peerWarnings(cause *status.Cause) []string {
	l := g.members.ledger
	if l == nil || g.members.err != nil || cause.Phase != status.InSync {
		return nil
	}
	var warnings []string
	for _, name := range l.Names() {
		m := l.Members[name]
		if name != g.cfg.Name && m.Phase == status.Waiting && m.SourceHash != g.sourceHash && slices.Contains(m.WaitingFor, g.cfg.Name) {
			warnings = append(warnings, fmt.Sprintf("%s is waiting for this machine, and has another source (%s)", name, text.ShortHash(m.SourceHash)))
		}
	}
	return warnings
}
