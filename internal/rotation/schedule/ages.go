package schedule

import (
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Age is what is known of one write key.
type Age struct {
	// Seen is when any member first found it to be a write key.
	Seen time.Time `json:"seen"`
	// Rotated is the end of the last rotation that made it or, in a KMS, turned it.
	Rotated time.Time `json:"rotated,omitzero"`
}

// Ages has the Age of each write key. Every member keeps them on its disk and
// tells the others, so neither a restore of etcd nor new machines change them.
// They are never changed once made.
type Ages map[string]Age

// idOf leaves out a KMS provider's fingerprint, which only says where its socket is.
func idOf(key config.Key) string {
	if key.Provider.IsKMS() {
		return key.String()
	}
	return key.String() + " " + key.Fingerprint
}

// since returns when the key's age starts.
func (a Ages) since(key config.Key) time.Time {
	age := a[idOf(key)]
	return later(age.Seen, age.Rotated)
}

// Learn returns the ages of the write keys, from all that in shows.
func Learn(in Input) Ages {
	// Times from a clock that is far off could stop rotations, or never let them stop.
	known := []Ages{in.Ages}
	for _, m := range in.Members {
		if in.isRecent(m.Heard) {
			known = append(known, m.Ages)
		}
	}
	now := in.Now.UTC().Truncate(time.Second)
	learnt := Ages{}
	for _, key := range in.WriteKeys {
		age := Age{Seen: now}
		if seen := in.FirstSeen[key]; !seen.IsZero() {
			age.Seen = earlier(now, seen.UTC().Truncate(time.Second))
		}
		for _, ages := range known {
			if other, ok := ages[idOf(key)]; ok {
				age = Age{earlier(age.Seen, other.Seen), later(age.Rotated, other.Rotated)}
			}
		}
		turned := slices.ContainsFunc(in.Last.Keys, func(k config.Key) bool { return idOf(k) == idOf(key) })
		if turned && in.Last.Completed.Sub(now) < MaxSilence {
			age.Rotated = later(age.Rotated, in.Last.Completed.UTC())
		}
		if age.Rotated.Sub(now) >= MaxSilence {
			age.Rotated = now // this clock has been set back
		}
		learnt[idOf(key)] = age
	}
	return learnt
}
