package demand

import (
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// A key stays published for one drain after the rewrite has ended. The later pages
// of a LIST are read at the revision of its first, where objects may still be
// under that key.

// HoldRetirement starts that drain if decision is a retirement that a rewrite may
// have cleared the way for, and returns the decision to act on. done are the steps
// taken towards the source, and awaited is that of the last Order.
func (d *Demand) HoldRetirement(in plan.Input, decision plan.Decision, done []status.Step, awaited bool) plan.Decision {
	retires := decision.Step != nil && decision.Step.Kind == status.RetireStep && !in.Waives(plan.Scan)
	moved := slices.ContainsFunc(done, func(step status.Step) bool {
		return step.Kind == status.PromoteStep || step.Kind == status.RewriteStep
	})

	d.mu.Lock()
	starts := retires && d.drainSince.IsZero()
	switch {
	case waitsForRewrite(decision):
		d.inUseAt, d.drainSince = d.cfg.Now(), time.Time{}
	case !starts:
	case moved && d.cleanSince.After(d.inUseAt):
		d.drainSince = d.cleanSince // so this drain overlaps that of the writes
	case moved || awaited || !d.inUseAt.IsZero():
		d.drainSince = d.cfg.Now()
	}
	d.mu.Unlock()

	if cause := d.Draining(); starts && cause != nil {
		return plan.Decision{Wait: cause}
	}
	return decision
}

// DrainLeft returns how long the drain goes on. It is not positive if there is none.
func (d *Demand) DrainLeft() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.drainSince.IsZero() {
		return 0
	}
	return d.cfg.Drain - d.cfg.Now().Sub(d.drainSince)
}

// Draining returns the cause to wait for while the drain goes on, or nil.
func (d *Demand) Draining() *status.Cause {
	if d.DrainLeft() <= 0 {
		return nil
	}
	return status.Converging.Because(status.Draining, "lists that began before the rewrite ended may still need the old key")
}

// Published reports that a step has been published, which ends the drain.
func (d *Demand) Published() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drainSince = time.Time{}
}
