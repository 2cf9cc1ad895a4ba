package daemon

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

const (
	// keyIDLag is how long after a KMS has turned its key a write under the previous
	// key ID can reach etcd: kube-apiserver's three minutes, and one in flight.
	keyIDLag = 4 * time.Minute
	// A rotation lapses if its keys have been out of the source, or its KMS key has stayed unturned, for this long.
	sourceLapse = time.Minute
	keyIDLapse  = 10 * time.Minute
	// keptKeyIDs bounds the record.
	keptKeyIDs = 64
)

// rotationStore is the cluster's record. See ledger.Store.
type rotationStore interface {
	LoadRotations(context.Context) (ledger.Rotations, error)
	SwapRotations(context.Context, *ledger.Rotations) error
}

// proof is a rewrite that ended with nothing stale.
type proof struct {
	order    gate.RewriteOrder
	began    time.Time
	revision int64
}

// finisher sees the cluster's recorded rotation to its end. Every member runs
// one, so it needs neither the command nor the machine that started it.
type finisher struct {
	clock    clock.PassiveClock
	store    rotationStore
	snapshot func() *gate.Snapshot
	// keyIDs are those that the published file's KMS v2 providers have now.
	keyIDs func() map[string]string
	// wasPublished reports whether a rotation's keys have ever been the write keys here.
	wasPublished func(*ledger.Rotation) bool
	// rewriteFor and askRewrite are the gate's.
	rewriteFor func() string
	askRewrite func(sourceHash string)
	// onChange is told by run of each new revision of the record.
	onChange func(ledger.Rotations)

	wake signal
	// changed is set when the record may be newer than latest.
	changed atomic.Bool
	latest  atomic.Pointer[ledger.Rotations]
	proof   atomic.Pointer[proof]

	// watched is the rotation that these are about: since when it has been ready
	// for its rewrite, or not, and whether that has been asked for.
	watched      *ledger.Rotation
	ready, asked bool
	since        time.Time
}

func (d *daemon) wireFinisher(ctx context.Context) {
	d.finisher = finisher{
		clock: d.clock, wake: newSignal(), store: d.store, snapshot: d.gate.Snapshot, keyIDs: d.keyIDs, rewriteFor: d.gate.RewriteFor,
		wasPublished: func(r *ledger.Rotation) bool { return slices.ContainsFunc(d.dir.Files(), r.WrittenBy) },
		onChange:     func(r ledger.Rotations) { d.log(ctx, statedir.Unrecorded(d.dir.History(), r)...) },
		askRewrite:   func(hash string) { _ = d.AskRewrite(ctx, hash) }, // it stands even if it could not be saved
	}
}

// reload has the loop read the record again.
func (f *finisher) reload() {
	f.changed.Store(true)
	f.wake.send()
}

func (f *finisher) run(ctx context.Context) {
	var told int64
	for f.wake.await(ctx) {
		if err := f.look(ctx); err != nil {
			f.changed.Store(true) // the next pass wakes it again
			klog.FromContext(ctx).V(1).Info("Cannot follow the record of rotations", "err", err)
		}
		if r := f.record(); r.Revision != told {
			told = r.Revision
			f.onChange(r)
		}
	}
}

// record returns what was last read. It is never changed in place.
func (f *finisher) record() ledger.Rotations { return *cmp.Or(f.latest.Load(), &ledger.Rotations{}) }

// keep takes in a record that was just read or written, unless a later one has
// come since before, which is what was known when that began.
func (f *finisher) keep(before *ledger.Rotations, r ledger.Rotations) {
	if !f.latest.CompareAndSwap(before, &r) {
		f.reload()
	}
}

func (f *finisher) look(ctx context.Context) error {
	if before := f.latest.Load(); f.changed.Swap(false) || before == nil {
		r, err := f.store.LoadRotations(ctx)
		if err != nil {
			return err
		}
		f.keep(before, r)
	}
	s, before := f.snapshot(), f.latest.Load()
	if before.Current == nil {
		f.watched = nil // a restore of etcd may bring the rotation back, and the objects that it moved
	}
	if s.Source == nil || s.Survey == nil || s.Survey.Unsure != nil {
		return nil //nolint:nilerr // the gate reports why it cannot see the cluster
	}
	next, keyIDs := *before, f.keyIDs()
	noted := f.noteKeyIDs(&next, keyIDs)
	if changed := next.Current != nil && f.advance(ctx, &next, s, keyIDs); !changed && !noted {
		return nil
	}
	if err := f.store.SwapRotations(ctx, &next); err != nil {
		return err
	}
	f.keep(before, next)
	return nil
}

// noteKeyIDs reports whether it has added any.
func (f *finisher) noteKeyIDs(r *ledger.Rotations, keyIDs map[string]string) (noted bool) {
	r.Settled = maps.Collect(maps.All(r.Settled))
	for _, provider := range slices.Sorted(maps.Keys(keyIDs)) {
		if id := keyIDs[provider]; r.Since(provider, id).IsZero() {
			r.KeyIDs = append(slices.Clip(r.KeyIDs), status.KeyID{Provider: provider, ID: id, Since: f.clock.Now().UTC()})
			r.Settled[provider], noted = cmp.Or(r.Settled[provider], id), true
		}
	}
	r.KeyIDs = r.KeyIDs[max(0, len(r.KeyIDs)-keptKeyIDs):]
	return noted
}

// advance does what the current rotation needs next, and reports whether it has changed it in r.
func (f *finisher) advance(ctx context.Context, r *ledger.Rotations, s *gate.Snapshot, keyIDs map[string]string) (changed bool) {
	current, now := r.Current, f.clock.Now()
	delivered, turned := current.WrittenBy(s.Source), true
	for provider, old := range current.From {
		turned = turned && keyIDs[provider] != "" && keyIDs[provider] != old
	}
	if ready := delivered && turned; !current.Is(f.watched) || ready != f.ready {
		f.watched, f.ready, f.asked, f.since = current, ready, false, now
	}
	if !f.ready {
		return f.lapse(ctx, r, s, delivered)
	}

	// A rewrite shows which key ID one server has picked up, and nothing shows the
	// others'. Only time does, so they need another rewrite after it.
	var notBefore time.Time
	if len(current.From) > 0 {
		if notBefore = f.since; len(s.Ledger.Members) > 1 {
			notBefore = f.since.Add(keyIDLag)
		}
	}
	p := f.proof.Load()
	if p == nil || !f.asked || !p.order.Drained || p.order.SourceHash != s.SourceHash || p.began.Before(notBefore) {
		if !f.asked || (f.rewriteFor() != s.SourceHash && !now.Before(notBefore)) {
			f.proof.Store(nil)
			f.askRewrite(s.SourceHash)
			f.asked = true
		}
		return false
	}
	done := *current
	done.Completed, done.ScanRevision = now.UTC(), p.revision
	for provider := range done.From {
		r.Settled[provider] = keyIDs[provider]
	}
	r.Current, r.Last = nil, &done
	klog.FromContext(ctx).Info("The rotation is complete", "newKeys", done.KeyNames(), "revision", p.revision)
	return true
}

// lapse gives up what of the current rotation has not come about in time, and reports whether it has changed r.
func (f *finisher) lapse(ctx context.Context, r *ledger.Rotations, s *gate.Snapshot, delivered bool) (changed bool) {
	current, waited := r.Current, f.clock.Since(f.since)
	// Only the machine that started it can tell a source that is on its way from one that is not.
	own := current.Member == s.Member
	if _, starterIsMember := s.Ledger.Members[current.Member]; starterIsMember && !own {
		return false
	}
	lapsed := waited > keyIDLapse
	if !delivered {
		lapsed = waited > sourceLapse && ((own && !current.Output) || f.wasPublished(current))
	}
	switch {
	case !lapsed:
		return false
	case delivered && len(current.Keys) > 0:
		klog.FromContext(ctx).Info("Going on with a rotation's static keys alone, as its KMS key has not turned", "started", current.Started)
		static := *current
		static.From, r.Current = nil, &static
	default:
		klog.FromContext(ctx).Info("Giving up a rotation whose new key is not in use", "started", current.Started)
		r.Current = nil
	}
	return true
}
