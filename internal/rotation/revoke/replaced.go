package revoke

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// maxReplacements keeps the record far below the size that etcd accepts. A member
// still knows from its history of any older key that it has retired.
const maxReplacements = 1000

// replacement is the state of a key that a finished change has replaced at least once.
type replacement struct {
	// Turns counts the finished changes that have replaced the key or brought it back,
	// so it is odd while the key is replaced. Copies merge by it, and need no clock.
	Turns int `json:"turns"`
	// Time is when it last ceased to write.
	Time time.Time `json:"time"`
}

func (r replacement) isReplaced() bool { return r.Turns%2 == 1 }

// replacements are by idOf.
type replacements map[string]replacement

// idOf returns what all members know a key by: a static key's secret under any
// name, and a KMS provider's name at any endpoint.
func idOf(key config.Key) string {
	if key.Provider.IsKMS() {
		return key.String()
	}
	return key.Fingerprint
}

// with returns the later state of each key.
func (rs replacements) with(other replacements) replacements {
	merged := replacements{}
	maps.Copy(merged, rs)
	for id, r := range other {
		if r.Turns > merged[id].Turns {
			merged[id] = r
		}
	}
	newestFirst := slices.SortedFunc(maps.Keys(merged), func(a, b string) int {
		return cmp.Or(merged[b].Time.Compare(merged[a].Time), cmp.Compare(a, b))
	})
	for _, id := range newestFirst[min(len(newestFirst), maxReplacements):] {
		delete(merged, id)
	}
	return merged
}

// writersOf returns the IDs of the configs' write keys.
func writersOf(shapes ...config.Shape) map[string]bool {
	ids := map[string]bool{}
	for _, shape := range shapes {
		for _, key := range shape.WriteKeys() {
			ids[idOf(key)] = true
		}
	}
	return ids
}

// NoteFinished is told that this member has nothing left to do for its source. If
// every other API server writes alike, the change is finished: each key that wrote
// here before it counts as replaced, and each that writes now no longer does.
// If it fails, the next call tries again.
func (l *List) NoteFinished(ctx context.Context, in plan.Input) error {
	if in.Published == nil || !in.AllWriteAlike() {
		return nil
	}
	writers := writersOf(in.Published.Shape())
	if noted := l.noted.Load(); noted != nil && maps.Equal(*noted, writers) {
		return nil
	}
	if err := l.noteWriters(ctx, writers); err != nil {
		return err
	}
	l.noted.Store(&writers)
	return nil
}

func (l *List) noteWriters(ctx context.Context, writers map[string]bool) error {
	// What the others have counted comes first, so that this member counts on from there.
	if err := l.Sync(ctx); err != nil {
		return err
	}
	known, changed := l.own.Load().Replaced, replacements{}
	for id := range writers {
		if r := known[id]; r.isReplaced() {
			changed[id] = replacement{r.Turns + 1, r.Time}
		}
	}
	for _, life := range l.Archive.Lives() {
		id := idOf(life.Key)
		if r := known[id]; !life.Demoted.IsZero() && !writers[id] && !r.isReplaced() {
			changed[id] = replacement{r.Turns + 1, life.Demoted.UTC()}
		}
	}
	if len(changed) == 0 {
		return nil
	}
	l.mu.Lock()
	err := l.store(nil, changed)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return l.Sync(ctx)
}

// holdReplaced asks for an approval if the source would put an old key back to work.
func (l *List) holdReplaced(in plan.Input) *status.Cause {
	if in.Waives(plan.ForwardOnly) {
		return nil
	}
	current, rules := writersOf(in.CurrentConfigs()...), in.Source.Shape().Rules
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		key := rules[pattern][0]
		if key == config.Plaintext || current[idOf(key)] {
			continue
		}
		if fate, when := l.fateOf(key); fate != "" {
			return status.Waiting.Because(status.ApprovalNeeded, "the source would write %s with the old key %s, which was %s at %s",
				text.Safe(pattern), text.Safe(key.String()), fate, when.UTC().Format(time.RFC3339)).
				WithHint("%s. To read a backup, list the old key after the current one. To write with it again, run %s on every member",
					putBack, plan.Approval(in.Source.Hash(), status.AllowOldKey))
		}
	}
	return nil
}

// fateOf says what has made a key an old one, and when. It returns "" for any other.
// This machine's history adds what the list may lack: a destruction, and a
// retirement from before the list was kept.
func (l *List) fateOf(key config.Key) (fate string, when time.Time) {
	var destroyed, promoted, retired time.Time
	inUse := false
	for _, life := range l.Archive.Lives() {
		if idOf(life.Key) != idOf(key) {
			continue
		}
		destroyed = life.Destroyed
		if last := life.Last(statedir.KeyPromoted); last.After(promoted) {
			promoted, retired = last, life.Retired
		}
		inUse = inUse || life.Retired.IsZero()
	}
	switch r := l.own.Load().Replaced[idOf(key)]; {
	case destroyed.After(promoted):
		return "destroyed", destroyed
	case r.isReplaced():
		return "replaced", r.Time
	case !retired.IsZero() && !inUse && r.Turns == 0:
		return "retired", retired
	}
	return "", time.Time{}
}
