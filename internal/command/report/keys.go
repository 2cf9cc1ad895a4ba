package report

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/statedir"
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

// date gives a key in use the age that the daemon would, and says how exact that is.
func (f *facts) date(k *Key) {
	if !k.inUse() {
		return
	}
	keys, record := []config.Key{k.key}, f.records.Rotations
	record.KeyIDs = statedir.KeyIDs(f.history) // which a restore of etcd does not take back
	// Learn dates an unknown key at Now. With a Now in the future, such a key stands out.
	soon := f.Now.Add(time.Second).Truncate(time.Second)
	in := rotation.Input{Now: soon, WriteKeys: keys, Shared: f.records.Ages, FirstSeen: rotation.FirstSeen(keys, f.lives, record), Last: rotation.Latest(record, keys)}
	in.Made = rotation.Made(f.lives)
	if f.scan != nil {
		in.Turned = rotation.Turned(f.scan.Usage, record.KeyIDs)
	}
	ages := rotation.Learn(in)
	i := slices.IndexFunc(f.lives, func(life statedir.Life) bool { return life.Key.Fingerprint == k.key.Fingerprint })
	cameInHere := k.key.Provider.IsStatic() && i >= 0 && !f.lives[i].Original && !f.lives[i].Adopted

	switch since := ages.Since(k.key); {
	case ages.IsExact(k.key), cameInHere, slices.Contains(in.Last.Keys, k.key):
		k.Since, k.AgeBasis = since, ByHistory
	case since.Before(soon):
		k.Since, k.AgeBasis = since, ByAdoption
	default:
		k.AgeBasis = Undated
		if info, err := os.Stat(f.ConfigPath); err == nil && k.Role != Stored && k.key.Provider.IsStatic() {
			k.Since, k.AgeBasis = info.ModTime().UTC(), ByFileTime
		}
	}
	if !k.Since.IsZero() {
		k.AgeSeconds = int64(max(0, f.Now.Sub(k.Since)).Seconds())
	}
}
