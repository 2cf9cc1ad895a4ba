package gate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

const (
	// hookRetry keeps a veto from running the hooks on every pass.
	hookRetry = 10 * time.Second
	// foreignShown is how long status warns of a change to the published file.
	foreignShown = 24 * time.Hour
)

// report is what the gate knows only in order to say it.
type report struct {
	// attempt is the config that this pass handed to the reloader.
	attempt *config.File
	failure failure
	saveErr error
	// trouble is what the peers are told is wrong on this machine.
	trouble string

	foreign        string
	foreignAt      time.Time
	foreignChanges int64

	// rewrite is the current order, and rewritten the last that was fulfilled.
	rewrite, rewritten RewriteOrder
	// requests counts the rewrites asked for, and upsets the times that one became impossible.
	requests, upsets int64
	// ahead are the steps still to come, as planned for aheadFor.
	ahead    []status.Step
	aheadFor string
}

// failure is why the last attempt at a step failed. It stays in status while
// the step is tried again.
type failure struct {
	hash    string
	cause   *status.Cause
	retryAt time.Time
}

func (g *Gate) resting(f *config.File) bool {
	return g.report.failure.hash == f.Hash() && g.cfg.Now().Before(g.report.failure.retryAt)
}

// conclude turns a decision into status, and tells the peers.
func (g *Gate) conclude(ctx context.Context, in plan.Input, d plan.Decision) {
	g.orderRewrite(in)
	g.lookAhead(in)
	cause := g.cause(in, d)
	if cause.Phase == status.InSync {
		if g.record.Approved = nil; g.rewriteAsked() { // both are used up
			g.record.RewriteFor = ""
			g.orderRewrite(in)
		}
	}
	g.show(ctx, cause)
	if g.members.wrote && g.members.err == nil && d.Step == nil {
		_ = g.announce(ctx) // only words have changed, and the next pass tries again
		g.show(ctx, cause)
	}
	if !g.publishesAtOnce(d.Step) {
		g.report.saveErr = g.save()
	}
}

// cause picks what most needs saying.
func (g *Gate) cause(in plan.Input, d plan.Decision) *status.Cause {
	trouble := g.tracker.Trouble(g.cfg.Now())
	unconfirmed := g.unconfirmed()
	switch {
	case g.source == nil:
		return invalidSource(g.sourceErr)
	case d.Step != nil && g.report.failure.hash == d.Step.File.Hash():
		return g.report.failure.cause
	case d.Step != nil:
		return status.Converging.Because(status.Publishing, "checking and publishing the next step: %s", d.Step.Summary)
	case d.Wait != nil && d.Wait.Reason == status.UnknownAPIServer && unconfirmed && trouble != nil:
		return trouble // when machines are set up in turn, this one is to be finished first
	case d.Wait != nil && d.Wait.Phase != status.Converging && (d.Wait.Reason != status.PeerPending || trouble == nil):
		return d.Wait
	case in.Frozen != nil && slices.Contains([]status.Reason{status.DuplicateMember, status.LedgerRestored, status.LedgerUnreadable}, in.Frozen.Reason):
		return in.Frozen
	case unconfirmed && trouble != nil:
		return trouble
	case d.Wait != nil:
		return d.Wait
	case unconfirmed:
		return g.tracker.Awaiting("the source is published; the API server polls for it once a minute")
	case g.awaitsRewrite() && g.report.rewrite.Blocked != nil:
		return g.report.rewrite.Blocked
	case g.awaitsRewrite() && !g.report.rewrite.Drained:
		return status.Converging.Because(status.Draining, "writes under the previous key may still be in flight")
	case g.awaitsRewrite():
		return status.Converging.Because(status.Rewriting, "moving stored objects to the write key")
	case g.cfg.Server == nil:
		return &status.Cause{Phase: status.InSync, Message: "the source is published"}
	case trouble != nil || !g.tracker.Answered():
		return &status.Cause{Phase: status.InSync, Message: "the source is published, and the API server ran it when it last answered"}
	}
	return &status.Cause{Phase: status.InSync, Message: "the source is published, and the API server runs it"}
}

func (g *Gate) unconfirmed() bool {
	return g.cfg.Server != nil && g.published != nil && g.tracker.Evidence == ""
}

func invalidSource(err error) *status.Cause {
	return status.Refused.Because(status.SourceInvalid, "%w", err)
}

func (g *Gate) orderRewrite(in plan.Input) {
	order := RewriteOrder{Wanted: g.rewriteWanted(), AskedFor: g.record.RewriteFor, Config: g.published, SourceHash: g.sourceHash}
	if g.source == nil {
		order.Blocked = invalidSource(g.sourceErr)
	} else {
		order.Blocked, order.Drained = plan.Rewritable(in)
	}
	if order.Blocked != nil && g.report.rewrite.Blocked == nil {
		g.report.upsets++
	}
	order.Serial = g.report.requests + g.report.upsets + g.members.restores
	g.report.rewrite = order
}

func (g *Gate) lookAhead(in plan.Input) {
	rewrite := g.awaitsRewrite()
	key := fmt.Sprint(g.sourceHash, g.record.Published, len(in.Displaced), len(in.Peers)+len(in.Strangers) > 0, rewrite)
	if key == g.report.aheadFor {
		return
	}
	if g.report.ahead, g.report.aheadFor = nil, key; g.source != nil {
		g.report.ahead = plan.Preview(in, rewrite)
	}
}
