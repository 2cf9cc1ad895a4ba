package gate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

// Next implements reloader.Gate.
func (g *Gate) Next(ctx context.Context, pass reloader.Pass) (reloader.Step, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.setSource(pass)
	g.report.attempt = nil
	if g.rescan.Swap(false) {
		g.evidence, g.report.failure.retryAt = evidence{}, time.Time{}
	}
	g.evidence.fresh = false

	if err := g.tend(ctx); err != nil {
		g.show(ctx, publishFailed(err))
		return reloader.Step{}, err
	}
	if g.published != nil && (pass.Current == nil || pass.Current.Hash() != g.published.Hash()) {
		// What is published is served, whatever its KMS and the source are like.
		g.report.attempt = g.published
		return reloader.Step{Config: (*kms.Config)(g.published), SkipHealth: true}, nil
	}

	g.observe(ctx, false)
	in, d := g.decide(ctx)
	if err := ctx.Err(); err != nil {
		return reloader.Step{}, err
	}
	if d.Step == nil && d.Wait == nil && g.source != nil {
		g.record.Displaced = nil
	}
	g.conclude(ctx, in, d)

	next := reloader.Step{RequeueAfter: g.nextLook(d)}
	if d.Step != nil && !g.resting(d.Step.File) {
		g.report.attempt = d.Step.File
		next.Config = (*kms.Config)(d.Step.File)
		next.SkipHealth = slices.Contains(in.Approved, status.AllowUnhealthyKMS)
		next.Commit = func(ctx context.Context) error { return g.commit(ctx, d.Step) }
	}
	return next, nil
}

// Done is told how each pass ended. It is a reloader.Config.OnPass.
func (g *Gate) Done(ctx context.Context, result reloader.Result) {
	g.mu.Lock()
	defer g.mu.Unlock()
	attempt, err := g.report.attempt, result.Err
	if attempt == nil || result.Swapped || err == nil || errors.Is(err, errOvertaken) || errors.Is(err, g.sourceErr) {
		return
	}
	cause, isCause := errors.AsType[*status.Cause](err)
	if _, unhealthy := errors.AsType[*reloader.UnhealthyError](err); unhealthy {
		cause = status.Waiting.Because(status.KMSUnhealthy, "%w", err).
			WithHint("mend the plugin or its endpoint; or, to publish regardless, run %s", plan.Approval(g.sourceHash, status.AllowUnhealthyKMS))
	} else if invalid, ok := errors.AsType[*config.Error](err); ok {
		cause = invalidSource(invalid)
	} else if !isCause {
		cause = publishFailed(err)
	}
	g.report.failure = failure{hash: attempt.Hash(), cause: cause}
	if cause.Reason == status.HookFailed {
		g.report.failure.retryAt = g.cfg.Now().Add(hookRetry)
	}
	g.show(ctx, cause)
}

// setSource takes in the source. An approval lasts only while its source does:
// the same bytes may come back later, when they would drop another key.
func (g *Gate) setSource(pass reloader.Pass) {
	g.source, g.sourceHash, g.sourceErr = (*config.File)(pass.Source), pass.SourceHash, pass.SourceErr
	if g.source == nil || g.record.Source == g.sourceHash {
		return
	}
	if g.record.RewriteFor == g.record.Source {
		g.record.RewriteFor = ""
	}
	g.record.Source, g.record.Approved, g.record.Steps = g.sourceHash, nil, nil
	g.canaries.due, g.report.failure = time.Time{}, failure{}
}

// decide reads the ledger, and plans on it with whatever evidence the plan asks for.
func (g *Gate) decide(ctx context.Context) (plan.Input, plan.Decision) {
	in := plan.Input{
		Source:    g.source,
		Published: g.published,
		Self:      plan.Member{Name: g.cfg.Name, Server: g.tracker.Server},
		Offline:   g.cfg.Cluster == nil,
		Hold:      g.tracker.Hold(),
	}
	if g.source != nil {
		in.Approved = g.record.Approved
	}
	for _, hash := range g.record.Displaced {
		if f, ok := g.cfg.Disk.Get(hash); ok && !slices.Contains(in.Approved, status.AllowDropKey) {
			in.Displaced = append(in.Displaced, f)
		}
	}
	if in.Source == nil && len(in.Displaced) > 0 {
		in.Source = g.published // to put back the readers that someone took out
	}
	moving := in.Source != nil && (g.published == nil || in.Source.Hash() != g.published.Hash() || len(in.Displaced) > 0)
	if g.cfg.Cluster != nil {
		g.consult(ctx, &in, moving)
	}
	if in.Source == nil {
		return in, plan.Decision{}
	}
	if moving {
		for _, f := range g.cfg.Disk.Files() {
			in.Archived = append(in.Archived, f.Shape())
		}
	}
	if g.published == nil && g.cfg.Server != nil && !g.tracker.Answered() && !g.tracker.Down() {
		// It may be running anything.
		in.Frozen = cmp.Or(g.tracker.Trouble(g.cfg.Now()), status.Converging.Because(status.NotLive, "the API server has yet to be asked what it runs"))
	}
	d := plan.Next(in)
	if d.Ask != nil {
		d = g.answer(ctx, in, *d.Ask)
	}
	return in, d
}

// How often to ask the API server. Its answer is over a megabyte.
const (
	watchInterval = time.Second
	slowInterval  = 10 * time.Second
	idleInterval  = time.Minute
	eagerFor      = 3 * time.Minute
	observeLimit  = 5 * time.Second
)

var errStale = errors.New("its answer came too late to go by")

func (g *Gate) observeInterval() time.Duration {
	switch {
	case g.tracker.Evidence != "" && g.tracker.Answered():
		return idleInterval
	case g.tracker.Down() || g.cfg.Now().Sub(g.tracker.PublishedAt) < eagerFor:
		return watchInterval
	case g.published == nil:
		return watchInterval * 2
	}
	return slowInterval
}

// observe asks the API server what it runs, if that is due, and ends drains.
func (g *Gate) observe(ctx context.Context, now bool) {
	if g.cfg.Server == nil {
		return
	}
	if now || g.cfg.Now().Sub(g.observed) >= g.observeInterval() {
		limited, cancel := context.WithTimeout(ctx, observeLimit)
		defer cancel()
		asked := g.cfg.Now()
		o, err := g.cfg.Server.Observe(limited)
		if ctx.Err() != nil {
			return
		}
		answered := g.cfg.Now()
		if err == nil && answered.Sub(asked) > 2*observeLimit {
			err = errStale // this process was held up, and the time that passed would count as quiet
		}
		g.observed = asked
		g.tracker.Observe(o, err, answered, g.shapeOf)
	}
	g.tracker.Tick(g.cfg.Now())
}

// shapeOf finds a config that the API server may be running.
func (g *Gate) shapeOf(hash string) (config.Shape, bool) {
	if i := g.tracker.Index(hash); i >= 0 {
		return g.tracker.Running[i], true
	}
	if g.source != nil && g.source.Hash() == hash {
		return g.source.Shape(), true
	}
	if f, ok := g.cfg.Disk.Get(hash); ok {
		return f.Shape(), true
	}
	return config.Shape{}, false
}

// nextLook returns how soon there may be something new that sends no event.
func (g *Gate) nextLook(d plan.Decision) time.Duration {
	if g.cfg.Server == nil {
		return 0
	}
	now := g.cfg.Now()
	wait := min(heartbeat, g.observed.Add(g.observeInterval()).Sub(now))
	if left := g.tracker.Tick(now); left > 0 {
		wait = min(wait, left)
	}
	if d.Wait != nil && d.Wait.Phase != status.Refused {
		wait = min(wait, retryInterval)
	}
	return max(wait, 10*time.Millisecond)
}
