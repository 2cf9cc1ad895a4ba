package gate

import (
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// RewriteOrder says whether to rewrite now.
type RewriteOrder struct {
	// Wanted is whether anyone asks for a rewrite.
	Wanted bool
	// Awaited means that this member's operator has asked for one, which is still to be done.
	Awaited bool
	// Needed means that nothing but a rewrite stands before the next step, or the end.
	Needed bool
	// Blocked, if set, is why objects cannot be moved yet.
	Blocked *status.Cause
	// Drained means that a scan begun now has the last word.
	Drained bool
	// Config has the write keys.
	Config     *config.File
	SourceHash string
	// Serial changes when a rewrite that is complete may no longer be.
	Serial int64
}

// Same reports whether a rewrite done for one order also fulfils the other.
func (o RewriteOrder) Same(other RewriteOrder) bool {
	return o.SourceHash == other.SourceHash && o.Drained == other.Drained && o.Serial == other.Serial && (o.Blocked == nil) == (other.Blocked == nil)
}

// AskRewrite asks for a rewrite once the source has this hash and every server
// writes its keys. The request may come before the source does, and stands until
// the source is live.
func (g *Gate) AskRewrite(sourceHash string) (err error) {
	g.amend(func(r *requests) {
		r.rewriteFor = sourceHash
		r.rewrites++
		err = g.cfg.Disk.Save(r.in(g.saved))
	})
	return err
}

// RewriteFor returns the source that a request to rewrite stands for, or "".
func (g *Gate) RewriteFor() string { return g.requests.Load().rewriteFor }

// Rewritten reports that a scan found nothing stale under an order.
func (g *Gate) Rewritten(order RewriteOrder, moved int64) {
	g.amend(func(r *requests) {
		if order.SourceHash != r.source {
			return
		}
		step := plan.RewriteStep
		step.Done = true
		if (moved > 0 || (order.Drained && r.rewriteFor == r.source)) && !slices.Contains(r.done, step) {
			r.done = append(slices.Clip(r.done), step)
		}
		if r.rewritten = order; moved > 0 || r.cleanSince.IsZero() {
			r.cleanSince = g.cfg.Now()
		}
	})
}

// Moved reports that some member or command has just moved objects.
func (g *Gate) Moved() {
	g.amend(func(r *requests) {
		if !r.cleanSince.IsZero() {
			r.cleanSince = g.cfg.Now()
		}
	})
	g.Rescan()
}

func (g *Gate) orderRewrite(r *requests) {
	order := RewriteOrder{Config: g.Published, SourceHash: g.SourceHash}
	if g.Source == nil {
		order.Blocked = status.Refused.Because(status.SourceInvalid, "%w", g.SourceErr)
	} else {
		order.Blocked, order.Drained = plan.Rewritable(g.Survey.Input)
	}
	if order.Blocked != nil && g.Rewrite.Blocked == nil {
		g.upsets++
	}
	order.Serial = r.rewrites + g.upsets + g.Restores
	if g.Source != nil && g.HasEtcd {
		asked := r.rewriteFor == g.SourceHash
		order.Wanted = asked || g.cfg.AutoRewrite || g.peerWantsRewrite()
		order.Awaited = asked && (!r.rewritten.Drained || !r.rewritten.Same(order))
		order.Needed = (order.Awaited && order.Drained) || (g.Decision.Wait != nil && g.Decision.Wait.Reason == status.KeyInUse)
	}
	g.Rewrite = order
}

// peerWantsRewrite lets a member that dies leave its work to the rest.
func (g *Gate) peerWantsRewrite() bool {
	return g.Ledger != nil && slices.ContainsFunc(g.Ledger.Names(), func(name string) bool {
		m := g.Ledger.Members[name]
		return name != g.cfg.Name && m.Rewrite && m.SourceHash == g.SourceHash
	})
}

// rewriteDrain keeps a key for one drain after the rewrite has ended. The later
// pages of a LIST are read at the revision of its first, where objects may still
// be under that key.
type rewriteDrain struct {
	// inUseAt is when objects were last known to be under a key that the source drops.
	inUseAt time.Time
	// since is no earlier than the end of the rewrite. It is set once a scan allows the retirement.
	since time.Time
}

func (r rewriteDrain) left(drain time.Duration, now time.Time) time.Duration {
	if r.since.IsZero() {
		return 0
	}
	return drain - now.Sub(r.since)
}

func (r rewriteDrain) hold(drain time.Duration, now time.Time) *status.Cause {
	if r.left(drain, now) <= 0 {
		return nil
	}
	return status.Converging.Because(status.Draining, "lists that began before the rewrite ended may still need the old key")
}

// drainRewrite starts that drain, if d is a retirement that a rewrite may have cleared the way for.
func (g *Gate) drainRewrite(s *survey.Survey, d plan.Decision) plan.Decision {
	r := &g.rewriteDrain
	if d.Wait != nil && d.Wait.Reason == status.KeyInUse {
		*r = rewriteDrain{inUseAt: g.cfg.Now()}
	}
	if d.Step == nil || d.Step.Kind != status.RetireStep || !g.HasEtcd || s.Waives(plan.Scan) || !r.since.IsZero() {
		return d
	}
	moved := func(step status.Step) bool { return step.Kind == status.PromoteStep || step.Kind == status.RewriteStep }
	switch asked := g.requests.Load(); {
	case asked.cleanSince.After(r.inUseAt) && slices.ContainsFunc(asked.done, moved):
		r.since = asked.cleanSince // so this drain overlaps that of the writes
	case !r.inUseAt.IsZero() || slices.ContainsFunc(asked.done, moved) || g.Rewrite.Awaited:
		r.since = g.cfg.Now()
	}
	if cause := r.hold(g.cfg.Drain, g.cfg.Now()); cause != nil {
		return plan.Decision{Wait: cause}
	}
	return d
}
