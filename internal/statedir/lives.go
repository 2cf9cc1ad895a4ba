package statedir

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Life is what this machine's history says of one key. A time is zero if that
// has not happened.
type Life struct {
	Key config.Key
	// Added is when a published file first had the key.
	Added time.Time
	// Original is set if that was this machine's first, and Adopted if the file was
	// there before keyturn was. The cluster may have had such a key for longer.
	Original, Adopted bool
	// Promoted is when it first wrote, and Demoted when it last ceased to.
	Promoted, Demoted time.Time
	// Retired is when it last left the published file.
	Retired   time.Time
	Destroyed time.Time
}

// Lives returns every key but identity that has been published here, oldest first.
func (a *Archive) Lives() []Life {
	var lives []Life
	index := map[config.Key]int{}
	var before map[config.Key]bool
	for _, event := range a.History() {
		if !slices.Contains([]EventKind{Published, Adopted, Foreign, Restored}, event.Kind) {
			continue
		}
		shape, ok := a.Shape(event.Hash)
		if !ok {
			continue
		}
		keys, writes := roles(shape)
		for _, key := range keys {
			if _, known := index[key]; !known {
				index[key] = len(lives)
				lives = append(lives, Life{Key: key, Added: event.Time, Original: before == nil, Adopted: event.Kind == Adopted})
			}
			life := &lives[index[key]]
			life.Retired = time.Time{}
			if writes[key] {
				life.Promoted, life.Demoted = cmp.Or(life.Promoted, event.Time), time.Time{}
			}
		}
		for key, wrote := range before {
			stillWrites, stays := writes[key]
			if wrote && !stillWrites {
				lives[index[key]].Demoted = event.Time
			}
			if !stays {
				lives[index[key]].Retired = event.Time
			}
		}
		before = writes
	}
	tombstones, _ := a.Tombstones() // Entries reports a bad one
	for _, t := range tombstones {
		for i := range lives {
			if lives[i].Key.Fingerprint == t.Key.Fingerprint && !lives[i].Retired.IsZero() && !t.Destroyed.Before(lives[i].Retired) {
				lives[i].Destroyed = t.Destroyed
			}
		}
	}
	return lives
}

// roles returns a shape's keys but identity, and for each whether it writes.
func roles(shape config.Shape) (keys []config.Key, writes map[config.Key]bool) {
	writes = map[config.Key]bool{}
	for _, pattern := range slices.Sorted(maps.Keys(shape.Rules)) {
		for i, key := range shape.Rules[pattern] {
			if key == config.Plaintext {
				continue
			}
			if _, seen := writes[key]; !seen {
				keys = append(keys, key)
			}
			writes[key] = writes[key] || i == 0
		}
	}
	return keys, writes
}
