package scan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Need is a key, or identity, that has read some objects of a resource.
type Need struct {
	Resource string
	// Entry has the provider and name that the objects bear, whatever From calls the secret.
	config.Entry
	// From is the first config that had the key. It is nil for identity.
	From    *config.File
	Objects int64
}

// Needs is what it takes to read all that is stored.
type Needs struct {
	// Met are sorted by resource and key, so the same objects always give the same list.
	Met []Need
	// Unmet counts the objects that no key has read, by resource and the key that they name.
	Unmet []Usage
	// Unverified counts the encrypted values of no known resource, which were not tried.
	Unverified int64
	// Outage is set if some of Unmet may only be waiting for a KMS.
	Outage error
}

// FindNeeds tries opts.Spares and opts.Secrets on every object. A key that decrypts
// nothing is not in the result, whatever it is called.
func FindNeeds(ctx context.Context, src Source, opts Options) (*Needs, error) {
	opts.Config, opts.Depth = nil, Seeds
	opts.AnyName = true
	needs := &Needs{}
	met, unmet := map[slot]Need{}, map[slot]int64{}
	opts.Begin = func() {
		clear(met)
		clear(unmet)
	}
	opts.note = func(f *finding) {
		switch {
		case f.Resource == "":
		case f.outage != nil || (f.Err != nil && f.rescue == nil):
			unmet[slot{f.Resource, f.Key}]++
			needs.Outage = cmp.Or(needs.Outage, f.outage)
		default:
			id := slot{f.Resource, config.Plaintext}
			if f.rescue != nil {
				id.key = f.rescue.key
			}
			need, known := met[id]
			if !known {
				need = newNeed(f)
			}
			need.Objects++
			met[id] = need
		}
	}
	result, err := Prove(ctx, src, opts)
	if err != nil {
		return nil, err
	}
	needs.Unverified = result.Totals().Unverified
	for _, id := range slices.SortedFunc(maps.Keys(met), slot.compare) {
		needs.Met = append(needs.Met, met[id])
	}
	for _, id := range slices.SortedFunc(maps.Keys(unmet), slot.compare) {
		needs.Unmet = append(needs.Unmet, Usage{Resource: id.resource, Key: id.key, Objects: unmet[id], Unreadable: unmet[id]})
	}
	return needs, nil
}

func (s slot) compare(other slot) int {
	return cmp.Or(strings.Compare(s.resource, other.resource), strings.Compare(s.key.String(), other.key.String()), strings.Compare(s.key.Fingerprint, other.key.Fingerprint))
}

func newNeed(f *finding) Need {
	if f.rescue == nil {
		return Need{Resource: f.Resource, Entry: config.Entry{Key: config.Plaintext}}
	}
	listed := f.rescue.key
	if knownAs := f.rescue.knownAs; knownAs != (config.Key{}) {
		listed.Provider, listed.Name = knownAs.Provider, knownAs.Name
	}
	entry, _ := f.rescue.origin.Entry(listed)
	entry.Key = f.rescue.key
	return Need{Resource: f.Resource, Entry: entry, From: f.rescue.origin}
}

// Reader returns a config that reads all of Met. It is for scans: its first key was not chosen to write.
func (n *Needs) Reader() (*config.File, error) {
	block := config.Block{Resources: []string{"secrets"}}
	for _, need := range n.Met {
		if need.From == nil {
			continue
		}
		if !slices.Contains(block.Resources, need.Resource) {
			block.Resources = append(block.Resources, need.Resource)
		}
		if !slices.ContainsFunc(block.Entries, func(e config.Entry) bool { return e.Key == need.Key }) {
			block.Entries = append(block.Entries, need.Entry)
		}
	}
	block.Entries = append(block.Entries, config.Entry{Key: config.Plaintext})
	return config.Render([]config.Block{block})
}
