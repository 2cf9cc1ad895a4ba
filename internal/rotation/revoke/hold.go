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

// Hold objects to a source that writes with a revoked key, or with a replaced one
// and no approval. Such a source is not shared either. While the source is not yet
// published it reads etcd first, since a watch may be behind.
func (l *List) Hold(ctx context.Context, in plan.Input, step *plan.Step) *status.Cause {
	isPublished := in.Published != nil && in.Published.Hash() == in.Source.Hash()
	promotes := step != nil && len(step.Promoted) > 0
	if promotes {
		l.noted.Store(nil)
	}
	var err error
	if promotes || (!isPublished && in.MembersUnknown == nil) {
		l.mu.Lock()
		_, err = l.fetch(ctx)
		l.mu.Unlock()
	}
	if cause := l.holdRevoked(in, isPublished); cause != nil && (step == nil || !isPublished) {
		return cause
	}
	if cause := l.holdReplaced(in); cause != nil || step == nil {
		return cause
	}
	if err != nil && promotes { // readers must not wait for etcd
		return ledger.CauseOf(err)
	}
	return l.holdStep(in.Published, step.File.Shape())
}

// holdRevoked refuses a source that writes with a revoked key. If that source is
// published already, it is merely waiting for its successor.
func (l *List) holdRevoked(in plan.Input, isPublished bool) *status.Cause {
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
		if isPublished {
			return status.Waiting.Because(status.KeyRevoked, "%s still writes %s, although it was revoked at %s", name, text.Safe(pattern), when).
				WithHint(`deliver the source that "keyturn rotate --revoke" made on %s, or run "keyturn rotate"`, text.Safe(revocation.Member))
		}
		return status.Refused.Because(status.KeyRevoked, "the source would write %s with %s, which was revoked at %s", text.Safe(pattern), name, when).
			WithHint("%s. A revoked key may follow the current one, as a reader", putBack)
	}
	return nil
}

// putBack is the way out of a source that is out of date.
const putBack = `if this file is out of date, put the newest back: "keyturn share --take=cluster" does that for a shared source, ` +
	`and otherwise the published file has the current key, here or on another member`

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
