package record

import (
	"context"
	"errors"
)

// ErrConflict means that a record has changed since it was read.
var ErrConflict = errors.New("another member changed the ledger first")

// Stored is a record that has not been decoded.
type Stored struct {
	Name string
	Data []byte
	// Revision is 0 if there is no such record.
	Revision int64
}

// KV is a place for records: a cluster's keys in etcd.
// It asks for no more than kine offers.
type KV interface {
	// Get reads the latest revision of a record. It is no error if there is none.
	Get(ctx context.Context, name string) (Stored, error)
	// Put returns the new revision, or ErrConflict unless the record is still at
	// revision. After any other error, data may have been stored or not.
	Put(ctx context.Context, name string, data []byte, revision int64) (int64, error)
}

// ListKV is a KV whose records can be listed.
type ListKV interface {
	KV
	// List reads, at one moment, the records whose names start with dir, which ends in a slash.
	List(ctx context.Context, dir string) ([]Stored, error)
}

// DeleteKV is a ListKV whose records can be removed.
type DeleteKV interface {
	ListKV
	// Delete returns ErrConflict if the record has changed since it was read.
	Delete(ctx context.Context, r Stored) error
}
