package gate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// evidence is the last scan.
type evidence struct {
	stored *plan.Stored
	// serials are the ledger's from before the scan began. While they are the
	// same, no member can have begun to write a key that the scan did not find.
	serials ledger.Serials
	// fresh is set for the pass that made the scan. A later pass may use it
	// until expires, but only to go on waiting.
	fresh   bool
	expires time.Time
}

// answer makes the decision that asked q.
func (g *Gate) answer(ctx context.Context, in plan.Input, q plan.Question) plan.Decision {
	e, serials := &g.evidence, g.members.ledger.Serials()
	if e.stored != nil && maps.Equal(e.serials, serials) {
		in.Stored = e.stored
		if d := plan.Next(in); d.Ask == nil && (e.fresh || d.Wait != nil && g.cfg.Now().Before(e.expires)) {
			return d
		}
	}

	known := slices.Clone(in.Archived)
	for _, m := range in.Peers {
		known = slices.Concat(known, m.Running, m.Draining)
	}
	began := g.cfg.Now()
	stored, empty, err := g.cfg.Cluster.Scan(ctx, q, append(known, in.Source.Shape()))
	// A step that waits for long keeps etcd busy for about 1% of the time.
	rest := min(max(100*g.cfg.Now().Sub(began), retryInterval), 10*time.Minute)
	switch {
	case err != nil:
		stored, rest = plan.Stored{Failure: err}, retryInterval
	case empty && !g.members.emptyIsNew:
		stored = plan.Stored{Failure: errors.New(emptyPrefix)}
	}
	stored.Question, in.Stored = q, &stored
	if *e = (evidence{}); ctx.Err() == nil {
		*e = evidence{in.Stored, serials, true, g.cfg.Now().Add(rest)}
	}
	d := plan.Next(in)
	if d.Ask != nil {
		return plan.Decision{Wait: status.Waiting.Because(status.NoEvidence, "the scan did not answer what the step depends on")}
	}
	return d
}

// Rescan has the next pass take nothing on the word of an earlier scan or hook.
func (g *Gate) Rescan() { g.rescan.Store(true) }
