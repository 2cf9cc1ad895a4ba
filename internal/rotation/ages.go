package rotation

import (
	"cmp"
	"maps"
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
	// Made is when the installer made it, if that did.
	Made time.Time `json:"made,omitzero"`
}

// Ages has the Age of each write key. Every member keeps them on its disk and in
// etcd, so neither a restore of etcd nor new machines change them. They are never
// changed once made.
type Ages map[string]Age

// idOf leaves out a KMS provider's fingerprint, which only says where its socket is.
func idOf(key config.Key) string {
	if key.Provider.IsKMS() {
		return key.String()
	}
	return key.String() + " " + key.Fingerprint
}

// Since returns when a key's age starts, or the zero time if the key is unknown.
// This is the one definition: the age counts from the end of the rotation that made
// or turned the key, and if none did, from when any member first found it writing.
// A KMS key that was turned without keyturn counts from then, once the objects have followed.
func (a Ages) Since(key config.Key) time.Time {
	age := a[idOf(key)]
	return cmp.Or(age.Rotated, age.Seen)
}

// Oldest returns when the age of the oldest key starts, or the zero time if there is none.
func (a Ages) Oldest() (since time.Time) {
	for _, age := range a {
		if start := cmp.Or(age.Rotated, age.Seen); since.IsZero() || start.Before(since) {
			since = start
		}
	}
	return since
}

// IsExact reports whether keyturn made or turned a key. Any other may have been in use before keyturn saw it.
func (a Ages) IsExact(key config.Key) bool {
	age := a[idOf(key)]
	return !age.Rotated.IsZero() || !age.Made.IsZero()
}

func (a Age) merge(other Age) Age {
	return Age{earlier(a.Seen, other.Seen), later(a.Rotated, other.Rotated), later(a.Made, other.Made)}
}

func (a Ages) equal(other Ages) bool {
	return maps.EqualFunc(a, other, func(x, y Age) bool { return x.Seen.Equal(y.Seen) && x.Rotated.Equal(y.Rotated) && x.Made.Equal(y.Made) })
}

// keptAges bounds the ages in etcd.
const keptAges = 256

// with returns a merged with own. Members that write different keys agree on the
// result, as it only grows, up to a bound at which the oldest that own lacks gives way.
func (a Ages) with(own Ages) Ages {
	all := maps.Collect(maps.All(a))
	for id, age := range own {
		if other, ok := a[id]; ok {
			age = age.merge(other)
		}
		all[id] = age
	}
	for _, id := range slices.SortedFunc(maps.Keys(a), func(x, y string) int { return a[x].Seen.Compare(a[y].Seen) }) {
		if _, inUse := own[id]; len(all) > keptAges && !inUse {
			delete(all, id)
		}
	}
	return all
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
		age := Age{Seen: now, Made: in.Made[key].UTC()}
		if seen := in.FirstSeen[key]; !seen.IsZero() {
			age.Seen = earlier(now, seen.UTC().Truncate(time.Second))
		}
		for _, ages := range known {
			if other, ok := ages[idOf(key)]; ok {
				age = age.merge(other)
			}
		}
		if shared, ok := in.Shared[idOf(key)]; ok && shared.Rotated.Sub(now) < MaxSilence {
			age = age.merge(shared)
		}
		turned := slices.ContainsFunc(in.Last.Keys, func(k config.Key) bool { return idOf(k) == idOf(key) })
		if turned && key.Provider.IsStatic() && !in.Last.Started.IsZero() {
			age.Seen = earlier(age.Seen, in.Last.Started.UTC().Truncate(time.Second)) // which made the key
		}
		if since := in.Turned[key.String()]; since.Sub(now) < MaxSilence {
			age.Rotated = later(age.Rotated, since.UTC())
		}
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
