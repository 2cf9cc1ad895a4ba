package rotation

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// FirstSeen returns when each of the keys first wrote, as far as this machine's
// history and the cluster's record tell. It reads the whole history, which may be
// long. archive may be nil.
func FirstSeen(keys []config.Key, archive *statedir.Archive, record ledger.Rotations) map[config.Key]time.Time {
	var lives []statedir.Life
	if archive != nil && slices.ContainsFunc(keys, func(key config.Key) bool { return key.Provider.IsStatic() }) {
		lives = archive.Lives()
	}
	seen := map[config.Key]time.Time{}
	for _, key := range keys {
		if key.Provider.IsKMS() { // its key turns with no change to any file
			seen[key] = record.Since(key.String(), record.Settled[key.String()])
		}
		for _, life := range lives {
			sameSecret := key.Provider.IsStatic() && life.Key.Fingerprint == key.Fingerprint
			if sameSecret && !life.Promoted.IsZero() && (seen[key].IsZero() || life.Promoted.Before(seen[key])) {
				seen[key] = life.Promoted
			}
		}
	}
	return seen
}

// WriteKeys returns those of a config, without identity, in order of their names.
func WriteKeys(f *config.File) []config.Key {
	var keys []config.Key
	rules := f.Shape().Rules
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		if key := rules[pattern][0]; key != config.Plaintext && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b config.Key) int { return strings.Compare(a.String(), b.String()) })
	return keys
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
