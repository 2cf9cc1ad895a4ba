package daemon

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// writeKeyHistory follows this machine's history, which may be long, for when each key began to write.
type writeKeyHistory struct {
	mu   sync.Mutex
	read int64
	// turns are the published configs that wrote other keys than the one before, oldest first.
	turns []turn
}

type turn struct {
	at    time.Time
	shape config.Shape
}

// since returns when each rule of a config first had its write key. It leaves
// KMS providers out: their keys turn where the history cannot see.
func (h *writeKeyHistory) since(archive *statedir.Archive, published *config.File) map[string]time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	var events []statedir.Event
	events, h.read = archive.HistoryFrom(h.read)
	for _, event := range events {
		if event.Hash == "" || event.Kind == statedir.Approved { // an approval may come long before the publish
			continue
		}
		shape, ok := archive.Shape(event.Hash)
		if ok && (len(h.turns) == 0 || !plan.SameWriteKeys(shape, h.turns[len(h.turns)-1].shape)) {
			h.turns = append(h.turns, turn{event.Time, shape})
		}
	}
	times := map[string]time.Time{}
	for pattern, keys := range published.Shape().Rules {
		i := slices.IndexFunc(h.turns, func(t turn) bool { return t.shape.WriteKey(pattern) == keys[0] })
		if i >= 0 && keys[0].Provider.IsStatic() {
			times[pattern] = h.turns[i].at
		}
	}
	return times
}

// keysSince is the end of the rotation that brought in the write keys, or else
// when the oldest of them was first seen.
func (d *daemon) keysSince(r ledger.Rotations, published *config.File) time.Time {
	if r.Last != nil && r.Last.WrittenBy(published) {
		return r.Last.Completed
	}
	times := slices.Collect(maps.Values(d.writeKeys.since(d.dir.Archive, published)))
	for _, keys := range published.Shape().Rules {
		if since := r.Since(keys[0].String(), r.Settled[keys[0].String()]); !since.IsZero() {
			times = append(times, since)
		}
	}
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}
