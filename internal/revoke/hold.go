package revoke

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// Hold objects to a source that writes with a revoked key. Before a step that
// promotes a key it reads etcd, since a watch may be behind.
func (l *List) Hold(ctx context.Context, in plan.Input, step *plan.Step) *status.Cause {
	if step != nil && len(step.Promoted) > 0 {
		if err := l.Sync(ctx); err != nil {
			return ledger.CauseOf(err)
		}
	}
	var unfinished *status.Cause
	rules := in.Source.Shape().Rules
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		key := rules[pattern][0]
		revocation, revoked := l.Find(key)
		if !revoked {
			continue
		}
		name, when := text.Safe(key.String()), revocation.Time.UTC().Format(time.RFC3339)
		if revocation.Key != key.String() {
			when += " as " + text.Safe(revocation.Key)
		}
		if in.Published == nil || in.Published.Shape().WriteKey(pattern) != key {
			return status.Refused.Because(status.KeyRevoked, "the source would write %s with %s, which was revoked at %s", text.Safe(pattern), name, when).
				WithHint("put the current key first: the published file has it, here or on another member. A revoked key may follow it, as a reader")
		}
		unfinished = status.Waiting.Because(status.KeyRevoked, "%s still writes %s, although it was revoked at %s", name, text.Safe(pattern), when).
			WithHint(`deliver the source that "keyturn rotate --revoke" made on %s, or run "keyturn rotate"`, text.Safe(revocation.Member))
	}
	// The key is writing already, so to hold a step back would protect nothing.
	if step != nil {
		return nil
	}
	return unfinished
}
