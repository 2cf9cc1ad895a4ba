package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/text"
)

// Entry is an archived config, with all that has happened to it.
type Entry struct {
	Hash     string    `json:"hash"`
	Archived time.Time `json:"archived"`
	// Keys maps each rule to its keys, write key first. It is absent for a
	// file that is not a config.
	Keys   map[string][]string `json:"keys,omitempty"`
	Events []Event             `json:"events"`
}

// Entries describes the archive, oldest first.
func (a *Archive) Entries() ([]Entry, error) {
	items, err := a.List()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Errorf("%s has no archive", a.dir).WithHint("give this command the daemon's --state-dir")
	} else if err != nil {
		return nil, err
	}
	history := a.History()
	entries := make([]Entry, len(items))
	for i, item := range items {
		e := Entry{Hash: item.Hash, Archived: item.Archived, Events: []Event{}}
		for _, event := range history {
			if event.Hash == item.Hash {
				e.Events = append(e.Events, event)
			}
		}
		if len(e.Events) > 0 && e.Events[0].Time.Before(e.Archived) {
			e.Archived = e.Events[0].Time // a copy of the directory has newer files
		}
		if item.File != nil {
			e.Keys = map[string][]string{}
			for pattern, keys := range item.File.Shape().Rules {
				for _, key := range keys {
					e.Keys[pattern] = append(e.Keys[pattern], key.String())
				}
			}
		}
		entries[i] = e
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
		return err
	}
	if err = config.CreateFile(path, data); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and may hold keys; it was not overwritten", path)
	}
	return err
}
