package scan

import (
	"cmp"
	"context"
	"errors"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// etcd limits a page by its number of keys only. The pager starts small and
// picks each limit from the sizes it has seen; a page that is still too large
// is refused before it is read into memory.
const (
	firstPageKeys = 8
	maxPageKeys   = 2000
	aimPageBytes  = 6 << 20
	maxPageBytes  = 12 << 20
)

// maxWindowKeys is as many as etcd counts in less time than it takes to send a page.
const maxWindowKeys = 4 * maxPageKeys

// readSpan hands over every key of s, in order and a page at a time.
func readSpan(ctx context.Context, v view, s span, each func([]*mvccpb.KeyValue) error) error {
	q := query{from: s.from, limit: firstPageKeys, keysOnly: s.keysOnly}
	var seen int64
	for windows := []window{{to: s.to}}; len(windows) > 0; {
		w := &windows[len(windows)-1]
		q.to = w.to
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
		if !p.more() || len(p.kvs) == 0 {
			done := *w
			q.from, windows = done.to, windows[:len(windows)-1]
			// A window that filled a page is likely to have neighbours that do. Going
			// straight to the next saves etcd a count of the window around them.
			if len(windows) > 0 && seen-done.startedAt >= maxPageKeys {
				if next, ok := windows[len(windows)-1].upTo(q.from, done.to, seen); ok {
					windows = append(windows, next)
				}
			}
			continue
		}
		last := string(p.kvs[len(p.kvs)-1].Key)
		q.from, q.limit = last+"\x00", nextLimit(q.limit, p)
		w.first = cmp.Or(w.first, string(p.kvs[0].Key))
		if inner, ok := w.around(last, seen); ok && p.count > maxWindowKeys {
			windows = append(windows, inner)
		}
	}
	if seen != s.keys {
		return fault.Errorf("etcd counted %d keys from %q on, but returned %d", s.keys, s.from, seen).
			WithHint("if it was not being restored just now, check its members for corruption")
	}
	return nil
}

func nextLimit(limit int64, p page) int64 {
	size := 1
	for _, kv := range p.kvs {
		size += len(kv.Key) + len(kv.Value)
	}
	most := int64(maxPageKeys)
	if p.costly {
		most = maxWindowKeys
	}
	return max(1, min(most, 4*limit, int64(len(p.kvs))*aimPageBytes/int64(size)))
}

// window is a range that is read to its end before the one around it goes on.
// For each page etcd counts all that is left of the range, which would make a
// long one quadratic. Any end is correct; a good one only saves etcd that work.
type window struct {
	// first is the first key that was read in it.
	first, to string
	// startedAt is how many keys of the span came before it.
	startedAt int64
}

// around returns a shorter window that goes on after last. It ends where the keys
// stop sharing what all of w's have so far or, if that is no sooner, a byte more.
// What they share only shrinks, so w soon leaps by the widest branches of its
// names, and is counted about once for each.
func (w window) around(last string, seen int64) (window, bool) {
	shared := 0
	for shared < min(len(w.first), len(last)) && w.first[shared] == last[shared] {
		shared++
	}
	for _, length := range []int{shared, min(shared+1, len(last))} {
		if inner, ok := w.upTo(last+"\x00", last[:length], seen); ok {
			return inner, true
		}
	}
	return window{}, false
}

// upTo returns the window from a key to the end of a prefix, unless that is empty, or all the rest of w.
func (w window) upTo(from, prefix string, seen int64) (window, bool) {
	end := clientv3.GetPrefixRangeEnd(prefix)
	// kine on PostgreSQL refuses an end that cuts a character in two.
	return window{to: end, startedAt: seen}, from < end && end < w.to && utf8.ValidString(end)
}
