// Package demand is the one place that knows whether a rewrite is wanted, and
// whether it can run now. It moves no object: package rewrite does.
package demand

import (
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Order says whether to rewrite now.
type Order struct {
	// Wanted is whether anyone asks for a rewrite.
	Wanted bool
	// Awaited means that this member's operator has asked for one, which is still to be done.
	Awaited bool
	// Needed means that nothing but a rewrite stands before the next step, or the end.
	Needed bool
	// Blocked, if set, is why objects cannot be moved yet.
	Blocked *status.Cause
	// Drained means that no write under another key can still land, so a scan begun now is final.
	Drained bool
	// Config has the write keys.
	Config     *config.File
	SourceHash string
	// Serial changes when a rewrite that is complete may no longer be.
	Serial int64
}

// Same reports whether a rewrite done for one order also fulfils the other.
func (o Order) Same(other Order) bool {
	return o.SourceHash == other.SourceHash && o.Drained == other.Drained && o.Serial == other.Serial && (o.Blocked == nil) == (other.Blocked == nil)
}

// Journal is what keeps a request, and the steps taken, through a restart.
type Journal interface {
	// Save writes the state, which includes what AskedFor returns.
	Save() error
	// NoteStep adds a step to those taken towards a source, unless it is among them.
	NoteStep(sourceHash string, step status.Step)
}

// Config describes one member.
type Config struct {
	Member string
	// Auto means that a rewrite is always wanted.
	Auto bool
	// Drain is how long a request to the API server may be in flight.
	Drain   time.Duration
	Journal Journal
	Now     func() time.Time
}

// Demand follows the rewrites of one member. Its methods may be called at any time.
type Demand struct {
	cfg Config

	mu     sync.Mutex
	source string
	// askedFor is the source, present or to come, that a rewrite has been asked for.
	askedFor string
	// serial counts the requests, and the times that a rewrite became impossible.
	serial    int64
	blocked   bool
	fulfilled Order
	// cleanSince is when a rewrite for this source first found nothing more to move.
	cleanSince time.Time
	// inUseAt is when objects were last known to be under a key that the source drops.
	inUseAt time.Time
	// drainSince is when the drain before a retirement began. See HoldRetirement.
	drainSince time.Time
}

// New returns a Demand that goes on from a saved source and request.
func New(cfg Config, source, askedFor string) *Demand {
	return &Demand{cfg: cfg, source: source, askedFor: askedFor}
}

// Ask asks for a rewrite once the source has this hash and every server writes
// its keys. The request may come before the source does, and stands until the
// source is live, even if it could not be saved.
func (d *Demand) Ask(sourceHash string) error {
	d.mu.Lock()
	d.askedFor = sourceHash
	d.serial++
	d.mu.Unlock()
	return d.cfg.Journal.Save()
}

// AskedFor returns the source that a request stands for, or "".
func (d *Demand) AskedFor() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.askedFor
}

// Withdraw drops the request, if there is one.
func (d *Demand) Withdraw() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.askedFor = ""
}

// SetSource forgets all that was about the source before this one.
func (d *Demand) SetSource(hash string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.askedFor == d.source {
		d.askedFor = ""
	}
	d.source = hash
	d.cleanSince = time.Time{}
	d.inUseAt, d.drainSince = time.Time{}, time.Time{}
}

// Fulfil reports that a scan found nothing stale under an order, after moving some objects.
func (d *Demand) Fulfil(order Order, moved int64) {
	d.mu.Lock()
	current := order.SourceHash == d.source
	isStep := moved > 0 || (order.Drained && d.askedFor == d.source)
	d.mu.Unlock()
	if current && isStep { // first, so that no pass sees the order fulfilled and the step missing
		step := plan.RewriteStep
		step.Done = true
		d.cfg.Journal.NoteStep(order.SourceHash, step)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if order.SourceHash != d.source {
		return
	}
	d.fulfilled = order
	if moved > 0 || d.cleanSince.IsZero() {
		d.cleanSince = d.cfg.Now()
	}
}

// Moved reports that some member or command has just moved objects.
func (d *Demand) Moved() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.cleanSince.IsZero() {
		d.cleanSince = d.cfg.Now()
	}
}

// Situation is what a pass has found.
type Situation struct {
	plan.Input
	// SourceErr is set if there is no Source. SourceHash is that of the file even so.
	SourceHash string
	SourceErr  error
	Decision   plan.Decision
	// HasEtcd is false if nothing can be rewritten. Ledger may be nil.
	HasEtcd bool
	Ledger  *ledger.Ledger
	// Restores counts those of etcd, each of which may bring stale objects back.
	Restores int64
	// Live means that the source is published, and confirmed if that can be known.
	Live bool
}

// Order returns the order that follows from a pass. A request that has been
// fulfilled for a live source ends here.
func (d *Demand) Order(s Situation) Order {
	order := Order{Config: s.Published, SourceHash: s.SourceHash}
	if s.Source == nil {
		order.Blocked = status.Refused.Because(status.SourceInvalid, "%w", s.SourceErr)
	} else {
		order.Blocked, order.Drained = plan.Rewritable(s.Input)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if order.Blocked != nil && !d.blocked {
		d.serial++
	}
	d.blocked = order.Blocked != nil
	order.Serial = d.serial + s.Restores

	asked := d.askedFor == s.SourceHash
	possible := s.Source != nil && s.HasEtcd
	order.Awaited = possible && asked && (!d.fulfilled.Drained || !d.fulfilled.Same(order))
	if asked && s.Live && !order.Awaited {
		d.askedFor, asked = "", false
	}
	if possible {
		order.Wanted = asked || d.cfg.Auto || d.peerAsks(s)
		order.Needed = (order.Awaited && order.Drained) || waitsForRewrite(s.Decision)
	}
	return order
}

// peerAsks lets a member that dies leave its work to the rest.
func (d *Demand) peerAsks(s Situation) bool {
	return s.Ledger != nil && slices.ContainsFunc(s.Ledger.Names(), func(name string) bool {
		m := s.Ledger.Members[name]
		return name != d.cfg.Member && m.Rewrite && m.SourceHash == s.SourceHash
	})
}

func waitsForRewrite(d plan.Decision) bool { return d.Wait != nil && d.Wait.Reason == status.KeyInUse }

// Rescue returns the order to follow while a KMS has lost a key. Nothing is
// published then, so an order that waits for the source's write keys would wait
// for ever. The objects go to the write keys of the published file instead.
func (d *Demand) Rescue(order Order, in plan.Input) Order {
	if order.Blocked == nil || in.Published == nil {
		return order
	}
	in.Source = in.Published
	rescue := Order{Wanted: order.Wanted || d.cfg.Auto, Config: in.Published, SourceHash: in.Published.Hash()}
	rescue.Blocked, _ = plan.Rewritable(in)
	return rescue
}
