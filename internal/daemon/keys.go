package daemon

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/kmsclient"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/kms"
)

// keyIDs are those of the published file's KMS v2 providers, at their last probe.
func (d *daemon) keyIDs() map[string]string {
	ids := map[string]string{}
	for _, h := range d.reloader.Health() {
		if h.KeyID != "" {
			ids[h.Provider] = h.KeyID
		}
	}
	return ids
}

func (d *daemon) kmsOut(key config.Key) bool {
	return slices.ContainsFunc(d.reloader.Health(), func(h kms.Health) bool { return h.Provider == key.String() && h.Err != nil })
}

// keyAges remembers when each rule of one config got its write key.
type keyAges struct {
	mu    sync.Mutex
	hash  string
	since map[string]time.Time
}

// writeKeyTimes leaves KMS providers out: their keys turn where the history cannot see.
func (d *daemon) writeKeyTimes(published *config.File) map[string]time.Time {
	a := &d.keyAges
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.hash == published.Hash() {
		return a.since
	}
	a.since, a.hash = map[string]time.Time{}, published.Hash()
	history := d.dir.History()
	for pattern, keys := range published.Shape().Rules {
		for _, event := range history {
			if shape, ok := d.dir.Shape(event.Hash); ok && keys[0].Provider.IsStatic() && shape.WriteKey(pattern) == keys[0] {
				a.since[pattern] = event.Time
				break
			}
		}
	}
	return a.since
}

// keysSince is the end of the rotation that brought in the write keys, or else
// when the oldest of them was first seen.
func (d *daemon) keysSince(r ledger.Rotations, published *config.File) time.Time {
	if r.Last != nil && r.Last.WrittenBy(published) {
		return r.Last.Completed
	}
	times := slices.Collect(maps.Values(d.writeKeyTimes(published)))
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

func (d *daemon) Keys(ctx context.Context) (keys control.Keys, err error) {
	if before := d.finisher.latest.Load(); d.store != nil {
		if keys.Rotations, err = d.store.LoadRotations(ctx); err != nil {
			return keys, err
		}
		d.finisher.keep(before, keys.Rotations)
	}
	published := d.gate.Snapshot().Published
	if published == nil {
		return keys, nil
	}
	keys.Since, keys.KeyIDs = d.keysSince(keys.Rotations, published), map[string]string{}
	for _, r := range kmsclient.Probe(ctx, published.KMSEntries()...) { // the last probe may be from before the key was turned
		if r.Err == nil {
			keys.KeyIDs[r.Key.String()] = r.KeyID
		}
	}
	return keys, nil
}

func (d *daemon) SwapRotations(ctx context.Context, r ledger.Rotations) error {
	if d.store == nil {
		return errors.New("this daemon has no etcd flags, and so no record of rotations")
	}
	switch err := d.store.SwapRotations(ctx, &r); {
	case errors.Is(err, ledger.ErrConflict):
		return fault.Errorf("the cluster's record of rotations has just changed, so nothing was done").WithHint(`see "keyturn status", and run this again if need be`)
	case err != nil:
		return fault.Unknown(err)
	}
	d.finisher.latest.Store(&r)
	d.finisher.wake.send()
	return nil
}
