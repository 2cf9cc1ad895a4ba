package rotation

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

const (
	// KeyIDLag is how long after a KMS has turned its key a write under the previous
	// key ID can reach etcd: kube-apiserver's three minutes, and one in flight.
	KeyIDLag = 4 * time.Minute
	// A rotation is given up if its keys have been out of the source, or its KMS key has stayed unturned, for this long.
	sourceLapse = time.Minute
	keyIDLapse  = 10 * time.Minute
	// keptKeyIDs bounds the record.
	keptKeyIDs = 64
)

// Proof is a rewrite that ended with nothing stale.
type Proof struct {
	Order    demand.Order
	Began    time.Time
	Revision int64
}

// watch is what a member remembers of the rotation under way.
type watch struct {
	rotation *ledger.Rotation
	// ready means that the new keys are in the source, and the KMS keys have turned.
	// since is when that last changed.
	ready bool
	since time.Time
	// asked means that this member has asked for the rewrite.
	asked bool
}

// finishing is all that the next step of a rotation rests on.
type finishing struct {
	Cluster
	record ledger.Rotations
	watch  watch
	// proof is the last since this member asked for the rewrite, or nil.
	proof *Proof
	now   time.Time
}

// finishStep is what to do next.
type finishStep struct {
	watch      watch
	askRewrite bool
	// record, if set, is to replace the cluster's, and news says why, unless it only notes a key ID.
	record *ledger.Rotations
	news   string
}

// finish decides the next step towards the end of the cluster's rotation. Every
// member does so, and so a rotation needs neither the command nor the machine that started it.
func finish(in finishing) finishStep {
	step := finishStep{watch: in.watch}
	record, noted := withKeyIDs(in.record, in.KeyIDs, in.now)
	if noted {
		step.record = &record
	}
	current := record.Current
	if current == nil {
		return step
	}

	delivered, turned := current.WrittenBy(in.Source), true
	for provider, old := range current.From {
		turned = turned && in.KeyIDs[provider] != "" && in.KeyIDs[provider] != old
	}
	if ready := delivered && turned; !current.Is(in.watch.rotation) || ready != in.watch.ready {
		step.watch = watch{rotation: current, ready: ready, since: in.now}
	}
	if !step.watch.ready {
		if rest, news := in.lapse(current, in.now.Sub(step.watch.since), delivered); news != "" {
			record.Current = rest
			step.record, step.news = &record, news
		}
		return step
	}

	// A rewrite shows which key ID one server has picked up, and nothing shows the
	// others'. Only time does, so they need another rewrite after it.
	var notBefore time.Time
	if len(current.From) > 0 {
		notBefore = step.watch.since
		if len(in.Names) > 1 {
			notBefore = notBefore.Add(KeyIDLag)
		}
	}
	p := in.proof
	if !step.watch.asked || p == nil || !p.Order.Drained || p.Order.SourceHash != in.SourceHash || p.Began.Before(notBefore) {
		step.askRewrite = !step.watch.asked || (in.RewriteFor != in.SourceHash && !in.now.Before(notBefore))
		step.watch.asked = true
		return step
	}

	done := *current
	done.Completed, done.ScanRevision = in.now.UTC(), p.Revision
	for provider := range done.From {
		record.Settled[provider] = in.KeyIDs[provider]
	}
	record.Current, record.Last = nil, &done
	step.record, step.news = &record, "The rotation is complete"
	return step
}

// withKeyIDs returns a copy of the record that has these key IDs, and whether any is new.
func withKeyIDs(r ledger.Rotations, keyIDs map[string]string, now time.Time) (_ ledger.Rotations, noted bool) {
	r.Settled = maps.Collect(maps.All(r.Settled))
	for _, provider := range slices.Sorted(maps.Keys(keyIDs)) {
		if id := keyIDs[provider]; r.Since(provider, id).IsZero() {
			r.KeyIDs = append(slices.Clip(r.KeyIDs), status.KeyID{Provider: provider, ID: id, Since: now.UTC()})
			r.Settled[provider], noted = cmp.Or(r.Settled[provider], id), true
		}
	}
	r.KeyIDs = r.KeyIDs[max(0, len(r.KeyIDs)-keptKeyIDs):]
	return r, noted
}

// lapse gives up the part of a rotation that has not come about in time. It returns
// what is left of the rotation and what has happened, or no news if it is to wait on.
func (in finishing) lapse(current *ledger.Rotation, waited time.Duration, delivered bool) (rest *ledger.Rotation, news string) {
	// Only the machine that started it can tell a source that is on its way from one that is not.
	own := current.Member == in.Member
	if !own && slices.Contains(in.Names, current.Member) {
		return nil, ""
	}
	lapsed := waited > keyIDLapse
	if !delivered {
		lapsed = waited > sourceLapse && ((own && !current.Output) || in.WasPublished(current))
	}
	switch {
	case !lapsed:
		return nil, ""
	case delivered && len(current.Keys) > 0:
		static := *current
		static.From = nil
		return &static, "Going on with a rotation's static keys alone, as its KMS key has not turned"
	}
	return nil, "Giving up a rotation whose new key is not in use"
}
