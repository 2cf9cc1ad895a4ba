// Package record is the one codec for all that keyturn stores as JSON, in etcd and
// on disk. A record is an object with the version of its format:
//
//	{"version": 1, ...}
//
// The version goes up only if earlier releases would misread the record, and they
// then refuse it. New fields need no new version: a release writes back the fields
// that it does not know, so machines can be upgraded one at a time.
package record

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// The reasons for which a record cannot be used. Each completes a sentence whose
// subject is the record.
var (
	ErrDamaged = errors.New("is damaged")
	ErrNewer   = errors.New("has format")
)

// Format describes one kind of record. T has a field for "version", which its writer sets.
type Format[T any] struct {
	// Version is the one that this release reads and writes.
	Version int
	// Valid, if set, reports whether a record that has been parsed makes sense.
	Valid func(T) bool
	// Indent and Newline, which ends the record with one, are for files that people may open.
	Indent, Newline bool
	// Subject, if set, is what errors call the record, in place of its name.
	Subject string
}

// Decode fails with ErrDamaged or ErrNewer.
func (f Format[T]) Decode(data []byte) (T, error) {
	var none, v T
	var head struct {
		Version int `json:"version"` // alone, as any other field may have changed its type
	}
	if json.Unmarshal(data, &head) == nil && head.Version > f.Version {
		return none, fault.Errorf("%w %d, and this keyturn knows only up to %d", ErrNewer, head.Version, f.Version).
			WithHint("upgrade keyturn on this machine, as a newer one wrote that")
	}
	if head.Version != f.Version || json.Unmarshal(data, &v) != nil || (f.Valid != nil && !f.Valid(v)) {
		return none, ErrDamaged
	}
	return v, nil
}

// Encode returns the stored form of v, with the unknown fields of the record that
// it replaces. That may be nil or damaged. One of a newer format is not replaced.
func (f Format[T]) Encode(v T, previous []byte) ([]byte, error) {
	switch _, err := f.Decode(previous); {
	case errors.Is(err, ErrNewer):
		return nil, err
	case err != nil:
		previous = nil
	}
	data, err := Marshal(v, previous)
	if err == nil && f.Indent {
		data, err = json.MarshalIndent(json.RawMessage(data), "", "  ")
	}
	if f.Newline {
		data = append(data, '\n')
	}
	return data, err
}

// Load reads a record, and returns its revision even if it is damaged. If there is
// none, it returns the zero T and revision 0.
func (f Format[T]) Load(ctx context.Context, kv KV, name string) (v T, revision int64, err error) {
	stored, err := kv.Get(ctx, name)
	if err != nil || stored.Revision == 0 {
		return v, 0, err
	}
	if v, err = f.Decode(stored.Data); err != nil {
		err = fmt.Errorf("%s %w", cmp.Or(f.Subject, name), err)
	}
	return v, stored.Revision, err
}

// Swap stores v if the record is still at revision, and returns the new one.
func (f Format[T]) Swap(ctx context.Context, kv KV, name string, v T, revision int64) (int64, error) {
	stored, err := kv.Get(ctx, name)
	if err != nil {
		return 0, err
	}
	if stored.Revision != revision {
		return 0, ErrConflict
	}
	data, err := f.Encode(v, stored.Data)
	if err != nil {
		return 0, fmt.Errorf("%s %w", cmp.Or(f.Subject, name), err)
	}
	return kv.Put(ctx, name, data, stored.Revision)
}
