package gate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

// retryInterval is the pause before looking again at something that failed or waits.
const retryInterval = 5 * time.Second

// Next implements reloader.Gate.
func (g *Gate) Next(ctx context.Context, pass reloader.Pass) (reloader.Step, error) {
	g.setSource(pass)
	g.attempt, g.Failure = nil, nil
	g.Accepted = false
	if g.rescan.Swap(false) {
		g.scans, g.failure.retryAt = survey.Scans{}, time.Time{}
	}
	g.scans.Age()

	// 1. Bring the record into line with the published file. The reloader gets that
	// file first, even if its KMS is out or the source is invalid.
	if err := g.tend(ctx); err != nil {
		g.Failure = status.Waiting.Because(status.PublishFailed, "%w", err)
		g.takeSnapshot(ctx)
		return reloader.Step{}, err
	}
	if g.Published != nil && (pass.Current == nil || pass.Current.Hash() != g.Published.Hash()) {
		g.attempt = g.Published
		return reloader.Step{Config: (*kms.Config)(g.Published), SkipHealth: true}, nil
	}

	// 2. Look, decide, and tell the others.
	looks := g.looks.Load()
	g.observe(ctx, looks != g.Looks)
	s, d := g.decide(ctx)
	if err := ctx.Err(); err != nil {
		return reloader.Step{}, err
	}
	g.Survey, g.Decision = s, d
	g.Looks = looks
	g.conclude(ctx)

	// 3. Have the reloader prove the step's KMS plugins, and then call commit.
	next := reloader.Step{RequeueAfter: g.nextLook(d)}
	resting := g.Failure != nil && g.cfg.Now().Before(g.failure.retryAt)
	if d.Step != nil && (!resting || (g.Failure.Reason == status.KMSUnhealthy && s.Waives(plan.KMSHealth))) {
		g.attempt = d.Step.File
		next.Config = (*kms.Config)(d.Step.File)
		next.SkipHealth = s.Waives(plan.KMSHealth)
		next.Commit = func(ctx context.Context) error { return g.commit(ctx, d.Step) }
	}
	return next, nil
}

// setSource takes in the source. An approval lasts only while its source does:
// the same bytes may come back later, when they would drop another key.
func (g *Gate) setSource(pass reloader.Pass) {
	g.Source = (*config.File)(pass.Source)
	g.SourceHash, g.SourceErr = pass.SourceHash, pass.SourceErr
	g.Requests.amend(func(r *requests) {
		r.sourceErr = g.SourceErr
		if g.Source == nil || r.source == g.SourceHash {
			return
		}
		*r = requests{source: g.SourceHash, forgotten: r.forgotten}
		g.failure = failure{}
		g.Rewrites.SetSource(g.SourceHash)
		g.Trials.Expire()
	})
}

// machine is what a survey needs to know of this one. It shares nothing that a pass changes.
func (g *Gate) machine() survey.Machine {
	lease, idHash := g.lease(), g.Tracker.IDHash()
	record := g.Requests.merge(g.record, g.Requests.current.Load())
	record.Tracked = g.Tracker.Record
	return survey.Machine{
		Name: g.cfg.Name, Source: g.Source, Published: g.Published, Record: record, Archive: g.cfg.Disk,
		Server: g.server(), Setup: g.setup, Drain: g.cfg.Drain, Renewals: g.renewals, MayHavePeers: g.cfg.MayHavePeers,
		OwnLease: func(leases []ledger.Lease) string {
			if i := slices.IndexFunc(leases, func(l ledger.Lease) bool { return idHash != "" && l.IDHash() == idHash }); i >= 0 {
				return leases[i].Name
			}
			return lease
		},
	}
}

// decide brings this member's record in the ledger up to date, and plans on that ledger.
func (g *Gate) decide(ctx context.Context) (*survey.Survey, plan.Decision) {
	var s *survey.Survey
	if g.HasEtcd {
		g.LedgerErr = retryOnConflict(func() error { return g.sync(ctx) })
		s = survey.Take(ctx, g.machine(), g.cfg.Etcd, g.Ledger, g.LedgerErr, g.cfg.Now())
	} else {
		s = survey.Alone(ctx, g.machine())
	}
	g.renewals, g.record.Etcd = s.Renewals, s.Etcd
	if s.Lease != nil && g.Tracker.IDHash() != "" && s.Lease.IDHash() == g.Tracker.IDHash() {
		g.record.Lease = s.Lease.Name
	}
	g.Accepted = false
	if s.Source == nil {
		return s, plan.Decision{}
	}
	s.Paused = cmp.Or(g.Tracker.Pause(), g.Rewrites.Draining())
	if g.Published == nil && g.HasServer && !g.Tracker.Answered() && !g.Tracker.Down() {
		// It may be running anything.
		s.MembersUnknown = cmp.Or(g.Tracker.Trouble(g.cfg.Now()), status.Converging.Because(status.NotLive, "the API server has yet to be asked what it runs"))
	}
	d := s.Next(ctx, &g.scans, g.cfg.Now)
	if g.HasEtcd {
		d = g.Rewrites.HoldRetirement(s.Input, d, g.Requests.current.Load().done, g.Rewrite.Awaited)
	}
	g.Accepted = d.Wait == nil || !d.Wait.Rejects()
	if !g.Accepted {
		return s, d
	}
	held := g.held(s.Input, d.Step)
	if held == nil {
		return s, d
	}
	g.Accepted = !held.Rejects()
	if len(s.Overwritten) > 0 && s.Published != nil {
		// Readers that someone took out cannot wait for a source that is held.
		without := s.Input
		without.Source = s.Published
		if mend := plan.Next(without); mend.Step != nil && !mend.Step.Reserve && g.held(without, mend.Step) == nil {
			return s, mend
		}
	}
	return s, plan.Decision{Wait: held}
}

// held asks every hold, since one that rejects the source outranks those that only delay it.
func (g *Gate) held(in plan.Input, step *plan.Step) (first *status.Cause) {
	for _, hold := range g.cfg.Holds {
		cause := hold(in, step)
		if cause != nil && cause.Rejects() {
			return cause
		}
		first = cmp.Or(first, cause)
	}
	return first
}

// conclude records a decision.
func (g *Gate) conclude(ctx context.Context) {
	d := g.Decision
	published := g.Source != nil && d.Step == nil && d.Wait == nil
	if published {
		g.record.Overwritten = nil
	}
	if d.Step != nil && g.failure.hash == d.Step.File.Hash() {
		g.Failure = g.failure.cause
	}
	live := published && !g.Unconfirmed()
	g.Rewrite = g.Rewrites.Order(demand.Situation{
		Input: g.Survey.Input, SourceHash: g.SourceHash, SourceErr: g.SourceErr, Decision: d,
		HasEtcd: g.HasEtcd, Ledger: g.Ledger, Restores: g.Restores, Live: live,
	})
	if live && !g.Rewrite.Awaited {
		g.Requests.useUpApprovals()
	}
	g.planRoute()
	g.takeSnapshot(ctx)
	if g.registered && g.LedgerErr == nil && d.Step == nil {
		_ = g.announce(ctx) // only words have changed, and the next pass tries again
		g.takeSnapshot(ctx)
	}
	if !g.publishesAtOnce(d.Step) {
		g.SaveErr = g.save()
	}
}

// routeBasis is all that the steps ahead depend on.
type routeBasis struct {
	source, published          string
	overwritten                int
	alone, rewriting, accepted bool
}

// planRoute works out the steps ahead, if they may have changed.
func (g *Gate) planRoute() {
	in := g.Survey.Input
	basis := routeBasis{
		source: g.SourceHash, published: g.record.Published, overwritten: len(in.Overwritten),
		alone: len(in.Peers)+len(in.Strangers) == 0, rewriting: g.Rewrite.Awaited, accepted: g.Accepted,
	}
	if basis == g.routeFor {
		return
	}
	g.Ahead, g.routeFor = nil, basis
	if g.Source == nil {
		return
	}
	if g.Accepted { // an accepted source reuses a name only as a repair
		in = in.Supposing(plan.FreeNames)
	}
	var obstacle *status.Cause
	g.Ahead, obstacle = plan.Route(in)
	if obstacle == nil && g.Rewrite.Awaited {
		g.Ahead = plan.WithRewrite(g.Ahead)
	}
}
