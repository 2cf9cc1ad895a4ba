package scan

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// Residue is what a snapshot holds of the resources that a config encrypts,
// besides their current values: in plaintext, or under keys that the config lacks.
type Residue struct {
	// Searched is false if nobody looked.
	Searched bool `json:"searched"`
	// Values is the sum of Rows.
	Values int64        `json:"values"`
	Rows   []ResidueRow `json:"rows,omitempty"`
	// StrayPages counts the free pages that hold the middle or the end of a
	// value whose start has been overwritten, so that its object is unknown.
	StrayPages int64 `json:"strayPages"`
}

// ResidueRow counts the former values of one resource under one key.
type ResidueRow struct {
	Resource string `json:"resource"`
	// Key is written as in "aescbc/key1", and is "identity" for plaintext.
	Key   string `json:"key"`
	KeyID string `json:"keyID,omitempty"`
	// OldRevisions have not been compacted. InFreePages have, and are still in the file.
	OldRevisions int64 `json:"oldRevisions"`
	InFreePages  int64 `json:"inFreePages"`
}

// rawFile is a database as bytes, with what has been deleted from it.
type rawFile interface {
	// records finds every value, current or not, whose key starts with root. One may come twice.
	records(root string) iter.Seq[rawRecord]
	// strays counts the pages that may have pieces of values which records does not find.
	strays() int64
}

// residueSearch judges each former value once, however many copies the file has.
type residueSearch struct {
	snapshot *Snapshot
	opts     Options
	keys     *keyring
	counted  map[revision]bool
	rows     map[usageID]ResidueRow
}

// revision names one value of one key.
type revision struct {
	key    string
	number int64
}

func (s *Snapshot) residue(ctx context.Context, opts Options) (*Residue, error) {
	opts.Spares, opts.AnyName = nil, false // a value is residue even if an older config reads it
	search := &residueSearch{snapshot: s, opts: opts, keys: newKeyring(opts), counted: map[revision]bool{}, rows: map[usageID]ResidueRow{}}
	defer search.keys.close()
	residue := &Residue{Searched: true}
	err := guard(func() error {
		residue.StrayPages = s.raw.strays()
		for r := range s.raw.records(s.root) {
			if err := search.judge(ctx, r); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	residue.Values = int64(len(search.counted))
	residue.Rows = slices.SortedFunc(maps.Values(search.rows), func(a, b ResidueRow) int {
		return cmp.Or(strings.Compare(a.Resource, b.Resource), strings.Compare(a.Key, b.Key), strings.Compare(a.KeyID, b.KeyID))
	})
	return residue, nil
}

func (r *residueSearch) judge(ctx context.Context, record rawRecord) error {
	id := revision{string(record.Key), record.ModRevision}
	name, _ := resource.FromPath(strings.TrimPrefix(id.key, r.snapshot.root))
	at, inHistory := r.snapshot.find(id.key, id.number)
	if name == "" || !r.opts.selects(name) || !r.opts.Config.Shape().Encrypts(name) || r.counted[id] || (inHistory && !r.snapshot.hasNext(at)) {
		return ctx.Err()
	}
	rule, err := r.keys.rule(name)
	if err != nil {
		return err
	}
	var f finding
	if record.whole {
		err = rule.examine(ctx, record.KeyValue, &f)
	} else {
		f.Key, _, _ = rule.labels.identify(record.Value)
	}
	if err != nil || r.harmless(name, record, &f) {
		return err
	}
	r.counted[id] = true
	row := r.rows[usageID{name, f.Key, f.KeyID}]
	row.Resource = name
	row.Key, row.KeyID = f.Key.String(), f.KeyID
	if inHistory {
		row.OldRevisions++
	} else {
		row.InFreePages++
	}
	r.rows[usageID{name, f.Key, f.KeyID}] = row
	return nil
}

// harmless reports whether a value is under one of the config's keys. A partly
// overwritten value cannot be decrypted, so it is judged by what is left of its key's name.
func (r *residueSearch) harmless(name string, record rawRecord, f *finding) bool {
	return f.Err == nil && slices.ContainsFunc(r.opts.Config.Shape().Keys(name), func(key config.Key) bool {
		prefix := storedPrefix(key)
		return key != config.Plaintext && (bytes.HasPrefix(record.Value, prefix) || bytes.HasPrefix(prefix, record.Value))
	})
}
