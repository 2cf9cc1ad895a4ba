package revoke

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Hold objects to a source that writes with a revoked key. Before a step that
// promotes a key it reads etcd, since a watch may be behind.
func (l *List) Hold(ctx context.Context, in plan.Input, step *plan.Step) *status.Cause {
	if step != nil && len(step.Promoted) > 0 {
		l.mu.Lock()
		_, err := l.fetch(ctx)
		l.mu.Unlock()
		if err != nil {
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
	if step == nil {
		return unfinished
	}
	return l.holdStep(in.Published, step.File.Shape())
}

// holdStep objects to a step that would begin to write with a revoked key, as one
// may to keep in with the other servers. Where that key writes already, to hold a
// step back would protect nothing.
func (l *List) holdStep(published *config.File, next config.Shape) *status.Cause {
	shapes := []config.Shape{next}
	if published != nil {
		shapes = append(shapes, published.Shape())
	}
	for _, pattern := range config.Patterns(shapes...) {
		key := next.WriteKey(pattern)
		if _, revoked := l.Find(key); revoked && (published == nil || published.Shape().WriteKey(pattern) != key) {
			return status.Waiting.Because(status.KeyRevoked, "the next step would write %s with the revoked key %s, as not every API server is known to read the new one",
				text.Safe(pattern), text.Safe(key.String())).
				WithHint(`give every member the new source, and start its keyturn; run "keyturn member remove" for one that is gone`)
		}
	}
	return nil
}
