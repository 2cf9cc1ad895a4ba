// Package rewrite moves stored objects to their write key. It finds the stale
// ones in etcd and sends each back through the API server unchanged, which
// makes the server store it afresh. An object that this would change is left as
// it is. A rewrite stores nothing in etcd itself, and pauses rather than fill it.
//
// The credentials need these RBAC rules:
//
//   - get and update on every encrypted resource;
//   - list on the same, if a rewrite is to run at full speed;
//   - list on mutating webhooks and policies, and get on CustomResourceDefinitions,
//     to spare a dry run to the objects that nothing could change;
//   - get on the non-resource URLs /api, /api/*, /apis and /apis/*, for
//     discovery, and on /metrics, /livez and /readyz.
package rewrite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// MaxConcurrency is the most that may be asked for.
	MaxConcurrency = 256
	// DefaultKeyIDWait covers the minute that an API server may take to notice
	// a KMS plugin's new key ID.
	DefaultKeyIDWait = 2 * time.Minute
	// DefaultRoomWait covers the two rounds, five minutes apart, that it takes
	// the API server to compact a revision away.
	DefaultRoomWait = 15 * time.Minute

	maxRounds = 5
)

// Options say what to rewrite, and how hard.
type Options struct {
	Etcd *etcd.Client
	// API may be nil in a dry run, which then finds fewer of the leftovers.
	API *apiserver.Client
	// Config gives the write keys. Every API server should be writing them.
	Config *config.File
	// Published, if set, is the config that the API server runs. It may read keys that Config drops.
	Published *config.File
	// AllowChanges rewrites an object even if that changes it.
	AllowChanges bool
	// PeersLag is how long other API servers may go on writing under a key ID that
	// a KMS has replaced. If any object is under such an ID, the rewrite first
	// waits this long.
	PeersLag time.Duration
	// Resources limits the rewrite to those it accepts. Nil means all.
	Resources func(resource string) bool
	// Concurrency is the most objects in flight; there are fewer while the API
	// server struggles. Zero means as many as the server takes without slowing.
	Concurrency int
	// QPS is the most requests a second. Zero means no limit.
	QPS float64
	// KeyIDWait is how long to wait for a server that writes the right KMS
	// provider under another key ID. Zero means DefaultKeyIDWait.
	KeyIDWait time.Duration
	// RoomWait is how long to wait for a compaction when etcd is near its quota.
	// Zero means DefaultRoomWait.
	RoomWait time.Duration
	// DryRun only counts what is stale.
	DryRun bool
	// Progress, if set, is told how many of the stale objects have been
	// rewritten: at the start, and after each attempt. Calls do not overlap.
	Progress func(done, total int64)
	// Notice, if set, is told of a pause or a risk. A pause lasts until the next
	// call of Progress, with which these calls do not overlap.
	Notice func(message string)
}

// run is one call of Run.
type run struct {
	Options
	fromPlaintext bool
	client        *client
	// renewing is set for Options.Renew, and leftMark once that has failed between an object's two writes.
	renewing bool
	leftMark atomic.Bool
	// renewed has the paths of the objects that need no renewal, and may still have the mark of one.
	renewed map[string]bool
	// landed is set once a write has been seen under the key that it should have.
	landed bool
	// keyIDDeadlines has the end of each wait for a key ID, which resources share.
	keyIDDeadlines map[target]time.Time
	// stored has the resources that have any object.
	stored     map[string]bool
	guards     map[*etcd.Cluster]*spaceGuard
	background sync.WaitGroup
	mutators   []mutator
	findLost   sync.Once
	lost       scan.LostKeys

	mu       sync.Mutex
	attempts map[string]*attempt // by etcd path; every object ever found stale
	done     int64
	changes  []Failure
}

func newRun(opts Options) *run {
	opts.KeyIDWait = cmp.Or(opts.KeyIDWait, DefaultKeyIDWait)
	opts.RoomWait = cmp.Or(opts.RoomWait, DefaultRoomWait)
	r := &run{
		Options: opts, client: newClient(opts.API, opts.QPS, opts.Concurrency), guards: map[*etcd.Cluster]*spaceGuard{},
		keyIDDeadlines: map[target]time.Time{}, stored: map[string]bool{}, attempts: map[string]*attempt{},
	}
	r.client.notice = r.notice
	return r
}

// attempt is what has become of one stale object.
type attempt struct {
	resource string
	failure  *failure
	tried    bool
	written  bool
	effect   effect
	// remains is worked out for the Result.
	remains bool
}

// Run rewrites until a scan finds nothing stale, or a round gets no further.
// Objects that stay stale are no error: see Result.Settled. With an error, the
// Result is nil unless the first scan finished.
//
// The error is a *NotWritingError if the server turns out not to write the
// config's keys, and fault.Unknown if etcd, a KMS or the server is out. An
// etcd that has no room, or is under an alarm, is an error with a hint.
func Run(ctx context.Context, opts Options) (*Result, error) {
	if opts.Etcd == nil || opts.Config == nil || (opts.API == nil && !opts.DryRun) {
		return nil, errors.New("a rewrite needs a config, etcd and the API server")
	}
	r := newRun(opts)
	ctx, cancel := context.WithCancel(ctx)
	defer r.background.Wait()
	defer cancel()

	found, err := r.find(ctx, opts.Resources)
	if err != nil {
		return nil, err
	}
	r.fromPlaintext = found.hasStalePlaintext()
	if opts.DryRun {
		r.foreseeLeftovers(ctx, found)
		return r.result(found, true), nil
	}
	found, err = r.awaitPeers(ctx, found)
	if err != nil {
		return r.result(found, false), err
	}
	for range maxRounds {
		if !r.worthTrying(found) {
			break
		}
		r.progress()
		if err := r.round(ctx, found); err != nil {
			return r.result(found, false), err
		}
		next, err := r.find(ctx, r.narrow(found))
		if err != nil {
			return r.result(found, false), err
		}
		progressed := next.stale < found.stale
		found = next
		if !progressed {
			break
		}
	}
	return r.result(found, true), nil
}

// awaitPeers waits until every API server must have noticed a KMS's new key, and
// returns what is stale then. Waiting comes before the writes so that a run that
// is interrupted leaves the next one the same reason to wait. A rescue cannot wait.
func (r *run) awaitPeers(ctx context.Context, found *inventory) (*inventory, error) {
	if r.PeersLag == 0 || !found.turned || len(r.lostKeys(ctx)) > 0 {
		return found, nil
	}
	r.notice(fmt.Sprintf("waiting %s: the KMS has turned its key, and another API server may write under the old one for that long", r.PeersLag))
	if err := sleep(ctx, r.PeersLag); err != nil {
		return found, err
	}
	earlier := r.attempts
	r.attempts = map[string]*attempt{}
	next, err := r.find(ctx, r.Resources)
	if err != nil {
		r.attempts = earlier
		return found, err
	}
	return next, nil
}

// narrow spares later scans the resources that the config does not cover and
// that had nothing stale. In most clusters that is nearly all of etcd.
func (r *run) narrow(found *inventory) func(string) bool {
	return func(resource string) bool {
		_, covered := config.Match(r.Config.Shape().Rules, resource)
		return (covered || found.batches[resource] != nil) && (r.Resources == nil || r.Resources(resource))
	}
}

// worthTrying marks the stale objects that have not been refused for good as
// pending, and reports whether there are any.
func (r *run) worthTrying(found *inventory) bool {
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
func (r *run) round(ctx context.Context, found *inventory) error {
	var served []*batch
	var refusal error
	r.mutators = r.findMutators(ctx)
	for _, resource := range slices.Sorted(maps.Keys(found.batches)) {
		b := found.batches[resource]
		if !slices.ContainsFunc(b.objects, func(o object) bool { return o.pending }) {
			continue
		}
		err := r.prepare(ctx, b)
		_, notWriting := errors.AsType[*NotWritingError](err)
		if (notWriting || fault.IsUnknown(err)) && isUndefined(ctx, r.Etcd, resource) {
			err, notWriting = errUndefined, false
		}
		switch f, refused := errors.AsType[*failure](err); {
		case refused:
			r.fail(b, f)
		case notWriting:
			refusal = cmp.Or(refusal, err) // one resource must not hold up the rest
		case err != nil:
			return err
		default:
			served = append(served, b)
		}
	}
	if refusal != nil && !r.landed {
		return refusal
	}
	return cmp.Or(r.rewriteAll(ctx, served), refusal)
}

// prepare finds where a resource is served, and proves that a write moves an object.
func (r *run) prepare(ctx context.Context, b *batch) error {
	served, err := r.client.discover(ctx, b.resource)
	if err != nil {
		return err
	}
	b.endpoint = served[0]
	b.risks = r.risksOf(ctx, b.resource, served)
	b.guard = r.guardFor(ctx, b.resource)
	if r.renewing {
		return nil
	}
	return r.probe(ctx, b)
}

// fail records f for every stale object of b.
func (r *run) fail(b *batch, f *failure) {
	for i := range b.objects {
		if b.objects[i].stale {
			_ = r.record(&b.objects[i], f) // which returns only errors that are not a *failure
		}
	}
}

// record notes how an attempt on o ended, and returns the errors that are about
// more than o.
func (r *run) record(o *object, err error) error {
	f, aboutObject := errors.AsType[*failure](err)
	if err != nil && !aboutObject {
		return err
	}
	r.mu.Lock()
	a := r.attempts[o.path]
	if err == nil && !a.written {
		a.written = true
		r.done++
	}
	a.tried, a.failure = true, f
	r.mu.Unlock()
	r.progress()
	return nil
}

// noteEffect records what a write did to o.
func (r *run) noteEffect(b *batch, o *object, e effect) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.attempts[o.path]
	if e == changed && a.effect != changed && len(r.changes) < maxNamed {
		namespace, name := o.names()
		r.changes = append(r.changes, Failure{b.resource, namespace, name, "it was changed by " + b.risks.cause()})
	}
	a.effect = max(a.effect, e)
}

func (r *run) progress() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Progress != nil {
		r.Progress(r.done, int64(len(r.attempts)))
	}
}

func (r *run) notice(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Notice != nil {
		r.Notice(message)
	}
}
