package statedir

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// These kinds of event are about no one config. They have no Hash, which also
// makes a release that does not know them pass them over.
const (
	RotationStarted   EventKind = "rotation-started"
	RotationCompleted EventKind = "rotation-completed"
	Rewritten         EventKind = "rewritten"
	NewKeyID          EventKind = "new-key-id"
	Revoked           EventKind = "revoked"
	KeyMade           EventKind = "key-made" // by the installer, or a recovery
)

// Unrecorded returns, oldest first, the events that the cluster's record tells of
// and history does not. That record keeps only the latest rotations, and a restore
// of etcd takes it back.
func Unrecorded(history []Event, r ledger.Rotations) []Event {
	var events []Event
	for _, id := range r.KeyIDs {
		events = append(events, Event{Time: id.Since, Kind: NewKeyID, KeyID: &id, Detail: fmt.Sprintf("%s has the key ID %q", id.Provider, id.ID)})
	}
	for _, rotation := range []*ledger.Rotation{r.Last, r.Current} {
		if rotation == nil {
			continue
		}
		to := strings.Join(slices.Concat(rotation.KeyNames(), slices.Sorted(maps.Keys(rotation.From))), ", ")
		detail := fmt.Sprintf("new key for %s, asked by %s on %s", to, cmp.Or(rotation.By, "someone"), rotation.Member)
		events = append(events, Event{Time: rotation.Started, Kind: RotationStarted, Rotation: rotation, Detail: detail})
		if !rotation.Completed.IsZero() {
			detail = fmt.Sprintf("%s: nothing was stale at etcd revision %d", to, rotation.ScanRevision)
			events = append(events, Event{Time: rotation.Completed, Kind: RotationCompleted, Rotation: rotation, Detail: detail})
		}
	}
	events = slices.DeleteFunc(events, func(e Event) bool { return slices.ContainsFunc(history, e.tellsSame) })
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return events
}

func (e Event) tellsSame(other Event) bool {
	if e.KeyID != nil && other.KeyID != nil {
		return e.KeyID.Provider == other.KeyID.Provider && e.KeyID.ID == other.KeyID.ID
	}
	return e.Kind == other.Kind && e.Rotation.Is(other.Rotation)
}

// RewriteEvent is that of a rewrite which moved objects, and left others stale.
func RewriteEvent(at time.Time, objects, left, revision int64) Event {
	detail := fmt.Sprintf("%s moved to the write key, and %s left stale at etcd revision %d", text.Count(objects, "object"), text.Number(left), revision)
	return Event{Time: at.UTC(), Kind: Rewritten, Objects: objects, Revision: revision, Detail: detail}
}

// KeyIDs returns the KMS key IDs that history tells of, oldest first.
func KeyIDs(history []Event) []status.KeyID {
	var ids []status.KeyID
	for _, e := range history {
		if e.KeyID != nil {
			ids = append(ids, *e.KeyID)
		}
	}
	slices.SortStableFunc(ids, func(a, b status.KeyID) int { return a.Since.Compare(b.Since) })
	return ids
}
