package rewrite

import (
	"context"
	"errors"
	"net/url"
	"strconv"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
)

const (
	// bytesInFlight bounds our memory, and what etcd has to take at once.
	bytesInFlight = 8 << 20
	pageBytes     = 2 << 20
	// pageItems is high because, for each page, the API server's cache copies the whole rest of the list.
	pageItems = 5000
)

// pool rewrites objects concurrently, within the client's pace, a size, and etcd's room.
type pool struct {
	*run
	group *errgroup.Group
	bytes *semaphore.Weighted
}

func (r *run) rewriteAll(ctx context.Context, batches []*batch) error {
	group, ctx := errgroup.WithContext(ctx)
	p := &pool{r, group, semaphore.NewWeighted(bytesInFlight)}
	group.Go(func() error {
		for _, b := range batches {
			if err := p.feed(ctx, b); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (p *pool) feed(ctx context.Context, b *batch) error {
	if b.worthListing() {
		if err := p.feedFromList(ctx, b); err != nil {
			return err
		}
	}
	for _, o := range b.pending() {
		if err := p.start(ctx, b, o, answer{}); err != nil {
			return err
		}
	}
	return nil
}

// feedFromList saves a GET for each object. It is only a short cut: when the
// list fails (no permission, a compaction, an object that does not decrypt),
// the objects that it did not reach stay pending.
func (p *pool) feedFromList(ctx context.Context, b *batch) error {
	query := url.Values{}
	for position := 0; position < len(b.objects); {
		query.Set("limit", strconv.Itoa(pageLimit(b.objects[position:])))
		a, err := p.client.do(ctx, apiserver.Request{Path: b.endpoint.collection() + "?" + query.Encode(), Accept: accept})
		if _, refused := errors.AsType[*failure](err); refused {
			return nil
		}
		if err != nil {
			return err
		}
		page, malformed := parsePage(a)
		for _, item := range page.items {
			i, known := b.index(item.namespace, item.name)
			if !known {
				continue
			}
			position = i + 1
			if b.objects[i].pending {
				if err := p.start(ctx, b, &b.objects[i], item.answer); err != nil {
					return err
				}
			}
		}
		if malformed != nil || page.next == "" {
			break
		}
		query.Set("continue", page.next)
	}
	return nil //nolint:nilerr // what a malformed page left out is fetched one by one
}

// pageLimit bounds a page in bytes, which the API cannot do. It can be done
// here because a LIST goes in etcd's order, as the scan that got the sizes did.
func pageLimit(ahead []object) int {
	var size int
	for i, o := range ahead[:min(len(ahead), pageItems)] {
		size += int(o.size)
		if size > pageBytes {
			return max(i, 1)
		}
	}
	return min(len(ahead), pageItems)
}

// start returns once o is in flight. An error ends the whole pool, so what was
// acquired until then need not be released.
func (p *pool) start(ctx context.Context, b *batch, o *object, current answer) error {
	size := int64(min(o.size, bytesInFlight))
	if err := p.bytes.Acquire(ctx, size); err != nil {
		return err
	}
	if err := p.client.pace.enter(ctx); err != nil {
		return err
	}
	done, err := b.guard.admit(ctx, o)
	if err != nil {
		return err
	}
	o.pending = false
	p.group.Go(func() error {
		defer p.bytes.Release(size)
		defer p.client.pace.leave()
		defer done()
		return p.record(o, p.rewrite(ctx, b, o, current))
	})
	return nil
}
