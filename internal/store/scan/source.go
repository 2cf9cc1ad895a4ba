package scan

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Source is what a scan reads: a cluster's etcd, or a snapshot of it.
type Source interface {
	// prefix is the API server's, with both slashes.
	prefix() string
	// open returns a new view of each store, the main one first.
	open(timeout time.Duration) []view
}

// view is one key-value store, held at the revision of its first read.
type view interface {
	read(ctx context.Context, q query) (page, error)
	revision() int64
	// holds reports whether the API server would look here for a resource.
	holds(resource string) bool
}

// query asks for the first keys in [from, to).
type query struct {
	from, to string
	limit    int64
	keysOnly bool
}

type page struct {
	kvs []*mvccpb.KeyValue
	// count is the number of keys in the query's whole range.
	count int64
	// costly means that the store sorted that whole range for this page, as kine does.
	costly bool
}

func (p page) more() bool { return p.count > int64(len(p.kvs)) }

var (
	// errTooLarge asks for the same read with a lower limit.
	errTooLarge = errors.New("the page is too large")
	// errCompacted means that the view's revision is gone.
	errCompacted = errors.New("etcd compacted the revision that was being read")
)
