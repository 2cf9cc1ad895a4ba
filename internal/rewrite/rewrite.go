// Package rewrite moves stored objects to their write key. It finds the stale
// ones in etcd and sends each back through the API server unchanged, which
// makes the server store it afresh. It never writes to etcd.
//
// The credentials need these RBAC rules:
//
//   - get and update on every encrypted resource;
//   - list on the same, if a rewrite is to run at full speed;
//   - get on the non-resource URLs /api, /api/*, /apis and /apis/*, for
//     discovery, and on /metrics, /livez and /readyz.
package rewrite

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/etcd"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
)

const (
	// DefaultConcurrency leaves most of a control plane to its other clients.
	DefaultConcurrency = 4
	// DefaultKeyIDWait covers the minute that an API server may take to notice
	// a KMS plugin's new key ID.
	DefaultKeyIDWait = 2 * time.Minute

	maxRounds = 5
)

// Options say what to rewrite, and how hard.
type Options struct {
	Etcd *etcd.Client
	// API may be nil in a dry run.
	API *apiserver.Client
	// Config gives the write keys. Every API server should be writing them.
	Config *config.File
	// Resources limits the rewrite to those it accepts. Nil means all.
	Resources func(resource string) bool
	// Concurrency is the most objects in flight. Zero means DefaultConcurrency.
	Concurrency int
	// QPS is the most requests a second. Zero means no limit.
	QPS float64
	// KeyIDWait is how long to wait for a server that writes the right KMS
	// provider under another key ID. Zero means DefaultKeyIDWait.
	KeyIDWait time.Duration
	// DryRun only counts what is stale.
	DryRun bool
	// Progress, if set, is told how many of the stale objects have been dealt
	// with. Calls do not overlap.
	Progress func(done, total int64)
	// Notice, if set, is told of a pause or a risk. Its calls do not
	// overlap with those of Progress.
	Notice func(message string)
}

// run is one call of Run.
type run struct {
	Options
	client *client
	// landed is set once a write has been seen under the key that it should have.
	landed bool
	// keyIDDeadlines has the end of each wait for a key ID, which resources share.
	keyIDDeadlines map[target]time.Time
	// stored has the resources that have any object.
	stored map[string]bool

	mu       sync.Mutex
	attempts map[string]*attempt // by etcd path; every object ever found stale
	done     int64
}

// attempt is what has become of one stale object.
type attempt struct {
	resource string
	tried    bool
	written  bool
	failure  *failure
}

// Run rewrites until a scan finds nothing stale, or a round gets no further.
// Objects that stay stale are no error: see Result.Complete. With an error, the
// Result is nil unless the first scan finished.
//
// The error is a *NotWritingError if the server turns out not to write the
// config's keys, and fault.Unknown if etcd, a KMS or the server is out.
func Run(ctx context.Context, opts Options) (*Result, error) {
	if opts.Etcd == nil || opts.Config == nil || opts.API == nil && !opts.DryRun {
		return nil, errors.New("a rewrite needs a config, etcd and the API server")
	}
	opts.Concurrency = cmp.Or(max(opts.Concurrency, 0), DefaultConcurrency)
	opts.KeyIDWait = cmp.Or(opts.KeyIDWait, DefaultKeyIDWait)
	r := &run{
		Options: opts, client: newClient(opts.API, opts.QPS),
		keyIDDeadlines: map[target]time.Time{}, stored: map[string]bool{}, attempts: map[string]*attempt{},
	}

	found, err := r.find(ctx, opts.Resources)
	if err != nil {
		return nil, err
	}
	for range maxRounds {
		if opts.DryRun || !r.worthTrying(found) {
			break
		}
		if err := r.round(ctx, found); err != nil {
			return r.result(found, false), err
		}
		next, err := r.find(ctx, r.narrow(found))
		if err != nil {
			return r.result(found, false), err
		}
		progressed := next.stale < found.stale
		if found = next; !progressed {
			break
		}
	}
	return r.result(found, true), nil
}

// narrow spares later scans the resources that the config does not cover and
// that had nothing stale. In most clusters that is nearly all of etcd.
func (r *run) narrow(found *survey) func(string) bool {
	return func(resource string) bool {
		_, covered := config.Match(r.Config.Shape().Rules, resource)
		return (covered || found.batches[resource] != nil) && (r.Resources == nil || r.Resources(resource))
	}
}

// worthTrying marks the stale objects that have not been refused for good as
// pending, and reports whether there are any.
func (r *run) worthTrying(found *survey) bool {
	var some bool
	for _, b := range found.batches {
		for i, o := range b.objects {
			if a := r.attempts[o.path]; o.stale && (a.failure == nil || !a.failure.final) {
				b.objects[i].pending, some = true, true
			}
		}
	}
	return some
}

// round tries each pending object once. It probes every resource before it
// starts on the bulk of any, so that a wrong config costs next to nothing.
func (r *run) round(ctx context.Context, found *survey) error {
	var served []*batch
	var refusal error
	for _, resource := range slices.Sorted(maps.Keys(found.batches)) {
		b := found.batches[resource]
		var err error
		if b.endpoint, err = r.client.discover(ctx, resource); err != nil {
			if err := r.fail(b, err); err != nil {
				return err
			}
			continue
		}
		err = r.probe(ctx, b)
		if _, ok := errors.AsType[*NotWritingError](err); ok {
			// An aggregated server, which has a config of its own, must not hold up the rest.
			refusal = cmp.Or(refusal, err)
		} else if err != nil {
			return err
		} else {
			served = append(served, b)
		}
	}
	if refusal != nil && !r.landed {
		return refusal
	}
	return cmp.Or(r.rewriteAll(ctx, served), refusal)
}

// fail records err for every pending object of b.
func (r *run) fail(b *batch, err error) error {
	for _, o := range b.pending() {
		if err := r.record(o, err); err != nil {
			return err
		}
	}
	return nil
}

// record notes how an attempt on o ended, and returns the errors that are about
// more than o.
func (r *run) record(o *object, err error) error {
	f, aboutObject := errors.AsType[*failure](err)
	if err != nil && !aboutObject {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.attempts[o.path]
	if !a.tried {
		r.done++
	}
	a.tried, a.written, a.failure = true, a.written || err == nil, f
	if r.Progress != nil {
		r.Progress(r.done, int64(len(r.attempts)))
	}
	return nil
}
