package report

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// Role is what a key does now.
type Role string

// The roles.
const (
	Writes    Role = "writes"
	Reads     Role = "reads"
	Retired   Role = "retired"
	Destroyed Role = "destroyed"
	// Stored is a key that objects name, and that no examined config has.
	Stored Role = "stored"
)

// Key is one key's past and present. A time is absent if that has not happened, or
// if no history tells.
type Key struct {
	// Key is written as in "aescbc/key1".
	Key     string `json:"key"`
	Role    Role   `json:"role"`
	Objects int64  `json:"objects"`
	// KeyIDs are the KMS's own keys that those objects are under.
	KeyIDs    []string  `json:"keyIDs,omitempty"`
	Added     time.Time `json:"added,omitzero"`
	Promoted  time.Time `json:"promoted,omitzero"`
	Demoted   time.Time `json:"demoted,omitzero"`
	Retired   time.Time `json:"retired,omitzero"`
	Destroyed time.Time `json:"destroyed,omitzero"`
	// Past has all of those in order, for a key that came back and so had some more than once.
	Past []statedir.Milestone `json:"past,omitempty"`
	// Since is what the age of a key in use counts from, and AgeBasis says why.
	Since      time.Time `json:"since,omitzero"`
	AgeSeconds int64     `json:"ageSeconds,omitempty"`
	AgeBasis   AgeBasis  `json:"ageBasis,omitempty"`

	key        config.Key
	milestones []statedir.Milestone
}

// AgeBasis says how an age is known.
type AgeBasis string

// Only ByHistory is exact. By the others, the key may be older.
const (
	ByHistory  AgeBasis = "history"
	ByAdoption AgeBasis = "adoption" // it was in the first file that this machine had
	ByFileTime AgeBasis = "fileTime" // the config was last written then
	Undated    AgeBasis = "unknown"
)

// inUse reports whether the key protects anything.
func (k *Key) inUse() bool { return k.Role == Writes || k.Objects > 0 }

// keyList keeps keys in the order of their first mention.
type keyList []Key

func (l *keyList) at(key config.Key) *Key {
	i := slices.IndexFunc(*l, func(k Key) bool { return k.key == key })
	if i < 0 {
		i, *l = len(*l), append(*l, Key{Key: key.String(), Role: Stored, key: key})
	}
	return &(*l)[i]
}

func (l *keyList) addConfigured(shape config.Shape) {
	for _, pattern := range slices.Sorted(maps.Keys(shape.Rules)) {
		for i, key := range shape.Rules[pattern] {
			if key == config.Plaintext {
				continue
			}
			if k := l.at(key); i == 0 {
				k.Role = Writes
			} else if k.Role != Writes {
				k.Role = Reads
			}
		}
	}
}

func (l *keyList) addStored(usage []scan.Usage, shape config.Shape) {
	for _, u := range usage {
		if u.Resource == "" || u.Key == config.Plaintext {
			continue
		}
		configured, _ := shape.Find(u.Resource, u.Key)
		k := l.at(cmp.Or(configured, u.Key))
		k.Objects += u.Objects
		if u.KeyID != "" && !slices.Contains(k.KeyIDs, u.KeyID) {
			k.KeyIDs = append(k.KeyIDs, u.KeyID)
		}
	}
}

func (f *facts) keys() []Key {
	keys := keyList{}
	for _, life := range f.lives {
		keys.at(life.Key).lived(life)
	}
	var shape config.Shape
	if f.file != nil {
		shape = f.file.Shape()
	}
	keys.addConfigured(shape)
	if f.scan != nil {
		keys.addStored(f.scan.Usage, shape)
	}
	for i := range keys {
		f.date(&keys[i])
	}
	return keys
}

func (k *Key) lived(life statedir.Life) {
	k.Added, k.Promoted = life.Added, life.Promoted
	k.Demoted, k.Retired = life.Demoted, life.Retired
	k.Destroyed, k.milestones = life.Destroyed, life.Past
	if life.CameBack() {
		k.Past = life.Past
	}
	k.Role = Retired
	if life.IsGone() {
		k.Role = Destroyed
	}
}

func (f *facts) date(k *Key) {
	switch {
	case !k.inUse():
		k.Since, k.AgeBasis = time.Time{}, ""
	case k.key.Provider.IsKMS():
		k.Since, k.AgeBasis = f.dateKMS(k)
	case !f.dateStatic(k):
		k.AgeBasis = Undated
		if info, err := os.Stat(f.ConfigPath); err == nil && k.Role != Stored {
			k.Since, k.AgeBasis = info.ModTime().UTC(), ByFileTime
		}
	}
	if !k.Since.IsZero() {
		k.AgeSeconds = int64(max(0, f.Now.Sub(k.Since)).Seconds())
	}
}

// dateStatic goes by the first that is known of the secret, under any name, and
// reports whether anything is.
func (f *facts) dateStatic(k *Key) bool {
	same := func(other config.Key) bool { return other.Fingerprint == k.key.Fingerprint }
	if i := slices.IndexFunc(f.lives, func(life statedir.Life) bool { return same(life.Key) }); i >= 0 {
		k.Since, k.AgeBasis = f.lives[i].Added, ByHistory
		if f.lives[i].Original || f.lives[i].Adopted {
			k.AgeBasis = ByAdoption
		}
	}
	for _, e := range f.history {
		if e.Rotation != nil && slices.ContainsFunc(e.Rotation.Keys, same) {
			k.Since, k.AgeBasis = e.Rotation.Started, ByHistory // which made the key
		}
	}
	return !k.Since.IsZero()
}

// dateKMS goes by the oldest key ID in use, since a KMS turns its key with no
// change to any file. How long a provider had had its first, nobody saw.
func (f *facts) dateKMS(k *Key) (time.Time, AgeBasis) {
	seen := slices.DeleteFunc(statedir.KeyIDs(f.history), func(id status.KeyID) bool { return id.Provider != k.Key })
	if len(seen) == 0 {
		return time.Time{}, Undated
	}
	oldest := len(seen) - 1
	for _, inUse := range k.KeyIDs {
		// One that was never seen is from before the first.
		oldest = min(oldest, slices.IndexFunc(seen, func(id status.KeyID) bool { return id.ID == inUse }))
	}
	if oldest <= 0 {
		return seen[0].Since, ByAdoption
	}
	return seen[oldest].Since, ByHistory
}
