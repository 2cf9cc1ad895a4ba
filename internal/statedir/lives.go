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
	// Made is when the installer made the key here, which was therefore in no use before.
	Made time.Time
	// Promoted is when it first wrote.
	Promoted time.Time
	// Demoted is when it ceased to write, and Retired when it left the published
	// file. Each is zero again once that has been undone.
	Demoted, Retired time.Time
	// Destroyed is when it was last destroyed, even if it has come back since.
	Destroyed time.Time
	// Past is all that has happened to it, oldest first.
	Past []Milestone
}

// Milestone is one thing that has happened to a key.
type Milestone struct {
	Time time.Time     `json:"time"`
	Kind MilestoneKind `json:"kind"`
}

// MilestoneKind says what happened.
type MilestoneKind string

// The kinds of milestone.
const (
	KeyAdded     MilestoneKind = "added"
	KeyPromoted  MilestoneKind = "promoted"
	KeyDemoted   MilestoneKind = "demoted"
	KeyRetired   MilestoneKind = "retired"
	KeyDestroyed MilestoneKind = "destroyed"
)

// IsGone reports whether the key has been destroyed, and has not come back.
func (l Life) IsGone() bool {
	return !l.Retired.IsZero() && !l.Destroyed.Before(l.Retired)
}

// CameBack reports whether the key was published again after it was retired, or
// wrote again after it had ceased to.
func (l Life) CameBack() bool {
	seen := map[MilestoneKind]bool{}
	for _, m := range l.Past {
		if seen[m.Kind] && m.Kind != KeyDestroyed {
			return true
		}
		seen[m.Kind] = true
	}
	return false
}

// Last returns when something last happened to the key, or the zero time.
func (l Life) Last(kind MilestoneKind) time.Time {
	for _, m := range slices.Backward(l.Past) {
		if m.Kind == kind {
			return m.Time
		}
	}
	return time.Time{}
}

func (l *Life) pass(kind MilestoneKind, at time.Time) {
	l.Past = append(l.Past, Milestone{at, kind})
	switch kind {
	case KeyAdded:
		l.Added, l.Retired = cmp.Or(l.Added, at), time.Time{}
	case KeyPromoted:
		l.Promoted, l.Demoted = cmp.Or(l.Promoted, at), time.Time{}
	case KeyDemoted:
		l.Demoted = at
	case KeyRetired:
		l.Retired = at
	case KeyDestroyed:
		l.Destroyed = at
	}
}

// Lives returns every key but identity that has been published here, oldest first.
func (a *Archive) Lives() []Life {
	var lives []Life
	index := map[config.Key]int{}
	// before has the keys of the previous published file, and whether each wrote.
	var before map[config.Key]bool
	made := map[config.Key]time.Time{}
	for _, event := range a.History() {
		if event.Kind == KeyMade && event.Key != nil {
			made[*event.Key] = event.Time
		}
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
				lives = append(lives, Life{Key: key, Made: made[key], Original: before == nil, Adopted: event.Kind == Adopted})
			}
			wrote, had := before[key]
			if !had {
				lives[index[key]].pass(KeyAdded, event.Time)
			}
			if writes[key] && !wrote {
				lives[index[key]].pass(KeyPromoted, event.Time)
			}
		}
		for key, wrote := range before {
			stillWrites, stays := writes[key]
			if wrote && !stillWrites {
				lives[index[key]].pass(KeyDemoted, event.Time)
			}
			if !stays {
				lives[index[key]].pass(KeyRetired, event.Time)
			}
		}
		before = writes
	}
	a.addDestructions(lives)
	return lives
}

// addDestructions goes by the secret, which is destroyed under all of its names.
func (a *Archive) addDestructions(lives []Life) {
	tombstones, _ := a.allTombstones() // Entries reports a bad one
	var all []Destruction
	for _, t := range tombstones {
		all = append(all, t.destructions()...)
	}
	slices.SortFunc(all, func(a, b Destruction) int { return a.Time.Compare(b.Time) })
	for i := range lives {
		life := &lives[i]
		for _, d := range all {
			if d.Key.Fingerprint == life.Key.Fingerprint && d.Time.After(life.Destroyed) {
				life.pass(KeyDestroyed, d.Time)
			}
		}
		slices.SortStableFunc(life.Past, func(a, b Milestone) int { return a.Time.Compare(b.Time) })
	}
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
