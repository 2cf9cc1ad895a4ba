package gate

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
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
		r.rewritten = order
	})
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
