package scan

import (
	"context"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Choose returns the one of opts.Spares that reads the most objects, and the
// first of those that read equally many. There must be at least one. It tries
// each key once, however many configs have it.
func Choose(ctx context.Context, src Source, opts Options) (*config.File, error) {
	opts.AnyName = false // a config reads only under its own names
	read, err := readBySpares(ctx, src, opts)
	if err != nil {
		return nil, err
	}
	best, most := opts.Spares[0], int64(0)
	for _, file := range opts.Spares {
		var objects int64
		for slot, n := range read {
			if file.Shape().Reads(slot.resource, slot.key) {
				objects += n
			}
		}
		if objects > most {
			best, most = file, objects
		}
	}
	return best, nil
}

// CountUnder returns how many objects the static key with this fingerprint decrypts,
// and how many values of no known resource have its name. holders are configs that have it.
func CountUnder(ctx context.Context, src Source, fingerprint string, holders []*config.File) (objects int64, err error) {
	read, err := readBySpares(ctx, src, Options{Spares: holders, spareKeys: func(key config.Key) bool { return key.Fingerprint == fingerprint }})
	for slot, n := range read {
		names := func(f *config.File) bool {
			_, ok := f.Entry(config.Key{Provider: slot.key.Provider, Name: slot.key.Name, Fingerprint: fingerprint})
			return ok
		}
		if slices.ContainsFunc(holders, names) {
			objects += n
		}
	}
	return objects, err
}

// slot is what readBySpares counts by.
type slot struct {
	resource string
	// key has its fingerprint, unless resource is empty.
	key config.Key
}

// readBySpares counts the objects in plaintext, those that each spare key reads,
// and the encrypted values of no known resource.
func readBySpares(ctx context.Context, src Source, opts Options) (map[slot]int64, error) {
	read := map[slot]int64{}
	opts.Config, opts.Depth = nil, Seeds
	opts.Begin = func() { clear(read) }
	opts.note = func(f *finding) {
		// A key whose KMS is down counts too. Its config can then be chosen, and
		// the scan ends in "could not tell" instead of "unreadable".
		if f.rescue != nil {
			read[slot{f.Resource, f.rescue.key}]++
		} else if f.Err == nil && (f.Resource != "" || f.Key != config.Plaintext) {
			read[slot{f.Resource, f.Key}]++
		}
	}
	if _, err := Prove(ctx, src, opts); err != nil {
		return nil, err
	}
	return read, nil
}
