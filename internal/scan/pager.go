package scan

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/fault"
)

// etcd limits a page by its number of keys only. The pager starts small and
// picks each limit from the sizes it has seen; a page that is still too large
// is refused before it is read into memory.
const (
	firstPageKeys = 8
	maxPageKeys   = 1000
	aimPageBytes  = 6 << 20
	maxPageBytes  = 12 << 20
)

// readSpan hands over every key of s, in order and a page at a time.
func readSpan(ctx context.Context, v view, s span, each func([]*mvccpb.KeyValue) error) error {
	q := query{from: s.from, to: s.to, limit: firstPageKeys, keysOnly: s.keysOnly}
	var seen int64
	var outer []string // the ends of the windows around q's, starting with s.to
	for {
		p, err := v.read(ctx, q)
		if errors.Is(err, errTooLarge) {
			q.limit = max(1, q.limit/8)
			continue
		}
		if err != nil {
			return err
		}
		if err := each(p.kvs); err != nil {
			return err
		}
		seen += int64(len(p.kvs))
		if p.more() && len(p.kvs) > 0 {
			end := q.to
			if q = q.after(p); q.to != end {
				outer = append(outer, end)
			}
		} else if last := len(outer) - 1; last >= 0 {
			q.from, q.to, outer = q.to, outer[last], outer[:last]
		} else {
			break
		}
	}
	if seen != s.keys {
		return fault.Errorf("etcd counted %d keys from %q on, but returned %d", s.keys, s.from, seen).
			WithHint("if it was not being restored just now, check its members for corruption")
	}
	return nil
}

// after returns the query for the page after p.
func (q query) after(p page) query {
	size := 1
	for _, kv := range p.kvs {
		size += len(kv.Key) + len(kv.Value)
	}
	q.limit = max(1, min(maxPageKeys, 4*q.limit, int64(len(p.kvs))*aimPageBytes/int64(size)))
	first, last := p.kvs[0].Key, p.kvs[len(p.kvs)-1].Key
	q.from = string(last) + "\x00"

	// For each page etcd counts all that is left of the range, which makes a
	// long range quadratic. So read on in a window that ends where the keys stop
	// sharing almost all that this page's did or, if that is still too long, all
	// of it. Any end would be correct.
	if p.count > 8*maxPageKeys {
		shared := 0
		for shared < min(len(first), len(last)) && first[shared] == last[shared] {
			shared++
		}
		for _, length := range []int{max(shared-1, 0), shared} {
			if end := clientv3.GetPrefixRangeEnd(string(last[:length])); q.from < end && end < q.to {
				q.to = end
				break
			}
		}
	}
	return q
}
