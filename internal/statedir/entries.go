package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Entry is an archived config, with all that has happened to it.
type Entry struct {
	Hash     string    `json:"hash"`
	Archived time.Time `json:"archived"`
	// Keys maps each rule to its keys, write key first. It is absent for a
	// file that is not a config.
	Keys   map[string][]string `json:"keys,omitempty"`
	Events []Event             `json:"events"`
	// Destroyed is set if the file held a destroyed key, and only its record is left.
	Destroyed bool `json:"destroyed,omitempty"`
	// RestOf is the hash of a destroyed config whose other keys this file keeps.
	RestOf string `json:"restOf,omitempty"`
}

// Destroyed is an event that comes from a tombstone, and is not in the history file.
const Destroyed EventKind = "destroyed"

func newEntry(shape config.Shape, archived time.Time, events []Event) Entry {
	e := Entry{Hash: shape.Hash, Archived: archived, Keys: shape.KeyNames(), Events: append([]Event{}, events...)}
	if len(events) > 0 && events[0].Time.Before(archived) {
		e.Archived = events[0].Time // a copy of the directory has newer files
	}
	return e
}

// Entries describes the archive, oldest first.
func (a *Archive) Entries() ([]Entry, error) {
	items, err := a.List()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Errorf("%s has no archive", a.dir).WithHint("give this command the daemon's --state-dir")
	} else if err != nil {
		return nil, err
	}
	tombstones, err := a.allTombstones()
	if err != nil {
		return nil, err
	}
	events, restOf := map[string][]Event{}, map[string]string{}
	for _, event := range a.History() {
		events[event.Hash] = append(events[event.Hash], event)
	}
	entries := []Entry{}
	for _, t := range tombstones {
		hash := t.Shape.Hash
		restOf[t.Rest] = hash
		for _, d := range t.destructions() {
			events[hash] = append(events[hash], Event{Time: d.Time, Kind: Destroyed, Hash: hash, Detail: d.Key.String()})
		}
		slices.SortStableFunc(events[hash], func(a, b Event) int { return a.Time.Compare(b.Time) })
		if !a.isArchivedAgain(t) {
			e := newEntry(t.Shape, t.Archived, events[hash])
			e.Destroyed = true
			entries = append(entries, e)
		}
	}
	for _, item := range items {
		e := newEntry(item.shape(), item.Archived, events[item.Hash])
		e.RestOf = restOf[item.Hash]
		entries = append(entries, e)
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Archived.Compare(b.Archived) })
	return entries, nil
}

// Find returns the entry that a whole or shortened hash names.
func (a *Archive) Find(hash string) (Entry, error) {
	entries, err := a.Entries()
	if err != nil {
		return Entry{}, err
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return !text.IsHashPrefix(hash, e.Hash) })
	if len(entries) != 1 {
		return Entry{}, fault.Errorf("%q names %s", hash, text.Count(len(entries), "archived config")).
			WithHint(`give at least 8 digits of a hash that "keyturn history" lists`)
	}
	return entries[0], nil
}

// Export writes an archived file's exact bytes to a new file of mode 0600.
func (a *Archive) Export(hash, path string) error {
	data, err := a.Read(hash)
	if err != nil {
		if t, buried := a.tombstone(hash); buried == nil {
			return fault.Errorf("config %s was destroyed with its key %s", text.ShortHash(hash), t.Key).
				WithHint(`its other keys are in other configs that "keyturn history" lists`)
		}
		return err
	}
	err = config.CreateFile(path, data)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and may hold keys; it was not overwritten", path)
	}
	return err
}
