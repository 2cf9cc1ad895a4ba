package rotation

import (
	"cmp"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// FirstSeen returns when each of the keys first wrote, as far as a machine's history
// and the cluster's record tell. A static key counts from the first that is known of
// its secret, under any name.
func FirstSeen(keys []config.Key, lives []statedir.Life, record ledger.Rotations) map[config.Key]time.Time {
	seen := map[config.Key]time.Time{}
	note := func(key config.Key, at time.Time) {
		if first, ok := seen[key]; !at.IsZero() && (!ok || at.Before(first)) {
			seen[key] = at
		}
	}
	for _, key := range keys {
		for _, id := range record.KeyIDs {
			if id.Provider == key.String() {
				note(key, id.Since)
			}
		}
		for _, life := range lives {
			if key.Provider.IsStatic() && life.Key.Fingerprint == key.Fingerprint {
				note(key, cmp.Or(life.Promoted, life.Added))
			}
		}
	}
	return seen
}

// Made returns when the installer made keys on this machine.
func Made(lives []statedir.Life) map[config.Key]time.Time {
	made := map[config.Key]time.Time{}
	for _, life := range lives {
		made[life.Key] = life.Made
	}
	return made
}

// Turned finds the KMS keys that were turned with no rotation, and that the objects
// have followed. For each it returns when the oldest key ID in use was first seen.
// usage is of a whole scan, and keyIDs are oldest first.
func Turned(usage []scan.Usage, keyIDs []status.KeyID) map[string]time.Time {
	turned := map[string]time.Time{}
	for _, u := range usage {
		if u.KeyID == "" {
			continue
		}
		provider := u.Key.String()
		own := slices.DeleteFunc(slices.Clone(keyIDs), func(id status.KeyID) bool { return id.Provider != provider })
		// Nobody saw the first key ID begin, nor one that is not in the list.
		var since time.Time
		if i := slices.IndexFunc(own, func(id status.KeyID) bool { return id.ID == u.KeyID }); i > 0 {
			since = own[i].Since
		}
		if other, ok := turned[provider]; !ok || since.Before(other) {
			turned[provider] = since
		}
	}
	return turned
}

// Latest returns the rotation that is under way, or else the last one, as it bears on keys.
func Latest(record ledger.Rotations, keys []config.Key) Rotation {
	r := cmp.Or(record.Current, record.Last)
	if r == nil {
		return Rotation{}
	}
	turned := slices.DeleteFunc(slices.Clone(keys), func(key config.Key) bool { return r.From[key.String()] == "" })
	return Rotation{Started: r.Started, Completed: r.Completed, Keys: slices.Concat(r.Keys, turned)}
}
