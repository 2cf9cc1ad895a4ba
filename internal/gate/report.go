package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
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
		return status.Converging.Because(status.NotLive, "the source is published; the API server polls for it once a minute")
	case g.awaitsRewrite() && g.report.rewrite.Blocked != nil:
		return g.report.rewrite.Blocked
	case g.awaitsRewrite() && !g.report.rewrite.Drained:
		return status.Converging.Because(status.Draining, "writes under the previous key may still be in flight")
	case g.awaitsRewrite():
		return status.Converging.Because(status.Rewriting, "moving stored objects to the write key")
	case g.cfg.Server == nil:
		return &status.Cause{Phase: status.InSync, Message: "the source is published"}
	case trouble != nil:
		return &status.Cause{Phase: status.InSync, Message: "the source is published, and the API server ran it when it last answered"}
	}
	return &status.Cause{Phase: status.InSync, Message: "the source is published, and the API server runs it"}
}

func (g *Gate) unconfirmed() bool {
	return g.cfg.Server != nil && g.published != nil && g.tracker.Evidence == ""
}

func invalidSource(err error) *status.Cause {
	message, hint, _ := strings.Cut(err.Error(), "\n  hint: ")
	return status.Refused.Because(status.SourceInvalid, "%s", message).WithHint("%s", hint)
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

// show makes a new View.
func (g *Gate) show(ctx context.Context, cause *status.Cause) {
	if cause.Reason == status.KeyInUse && g.report.rewrite.Wanted {
		cause = status.Converging.Because(status.Rewriting, "%s", cause.Message)
		if blocked := g.report.rewrite.Blocked; blocked != nil {
			cause = blocked
		}
	}
	cause = g.forJoiner(g.withAllLacking(cause))
	g.report.trouble = g.ownTrouble(cause)
	s := status.Status{
		Cause: *cause, SourceHash: g.sourceHash, LiveHash: g.tracker.Hash(), LiveEvidence: g.tracker.Evidence,
		Member: g.cfg.Name, Approved: g.record.Approved, Steps: g.steps(), Members: g.rows(), Warnings: g.warnings(cause),
	}
	if g.published != nil {
		s.PublishedHash, s.WriteKeys = g.published.Hash(), writeKeys(g.published.Shape())
	}
	old := g.view.Swap(&View{s, g.published, g.unconfirmed(), g.report.rewrite, g.report.foreignChanges, g.members.restores}).Status
	if s.Reason != status.SourceInvalid && s.Reason != status.Publishing && (old.Phase != s.Phase || old.Reason != s.Reason || old.SourceHash != s.SourceHash) {
		klog.FromContext(ctx).Info(string(s.Phase), "reason", s.Reason, "message", text.SafeLines(s.Error()))
	}
	if g.cfg.OnView != nil {
		g.cfg.OnView()
	}
}

// ownTrouble says, with no names that a source chose, what keeps this machine from moving.
func (g *Gate) ownTrouble(cause *status.Cause) string {
	if trouble := g.tracker.Trouble(g.cfg.Now()); trouble != nil {
		return trouble.Message
	}
	switch cause.Reason {
	case status.SourceInvalid, status.KeyNameReused, status.KeyMissing, status.NoSafeStep, status.ApprovalNeeded,
		status.KMSUnhealthy, status.HookFailed, status.PublishFailed, status.NoEvidence:
		return fmt.Sprintf("its status is %s (%s)", cause.Phase, cause.Reason)
	default:
		return ""
	}
}

func (g *Gate) steps() []status.Step {
	if g.source == nil {
		return nil
	}
	isRewrite := func(s status.Step) bool { return s.Kind == status.RewriteStep }
	steps := slices.Concat(g.record.Steps, g.report.ahead)
	if i := slices.IndexFunc(steps, isRewrite); i >= 0 {
		steps = slices.Concat(steps[:i+1], slices.DeleteFunc(slices.Clone(steps[i+1:]), isRewrite))
	}
	return steps
}

func (g *Gate) warnings(cause *status.Cause) []string {
	var warnings []string
	add := func(c *status.Cause) {
		if c != nil && c.Reason != cause.Reason {
			warnings = append(warnings, c.Message)
		}
	}
	add(g.tracker.Trouble(g.cfg.Now()))
	switch {
	case g.cfg.Cluster == nil:
		warnings = append(warnings, "with no etcd flags keyturn assumes one API server, which is not safe for several")
	case g.members.err != nil && !errors.Is(g.members.err, context.Canceled):
		add(ledgerCause(g.members.err))
	case len(g.members.strangers) > 0 && cause.Reason != status.UnknownAPIServer:
		warnings = append(warnings, "no keyturn runs beside the API server on "+strings.Join(g.members.strangers, ", "))
	case g.tracker.Evidence != "" && !g.members.leaseFound && cause.Reason != status.LedgerRestored: // the Leases are not read then
		warnings = append(warnings, "etcd has no identity Lease for this API server, so other servers may be going unnoticed too")
	}
	warnings = append(warnings, g.peerWarnings(cause)...)
	if g.report.foreign != "" && g.cfg.Now().Sub(g.report.foreignAt) < foreignShown {
		warnings = append(warnings, fmt.Sprintf("at %s %s", g.report.foreignAt.UTC().Format(time.RFC3339), g.report.foreign))
	}
	if g.report.saveErr != nil {
		warnings = append(warnings, "cannot write the state: "+g.report.saveErr.Error())
	}
	return warnings
}

// rows describes the members as the ledger last had them.
func (g *Gate) rows() []status.Member {
	l := g.members.ledger
	if l == nil || g.cutOff() && len(l.Members) > 1 {
		return nil // old news of the others would pass for their state, or for their silence
	}
	var rows []status.Member
	for _, name := range l.Names() {
		m := l.Members[name]
		row := status.Member{
			Name: name, Phase: m.Phase, Reason: m.Reason, SourceHash: m.SourceHash, LiveHash: m.LiveHash,
			LastSeen: m.LastSeen, WaitingFor: m.WaitingFor, Trouble: g.troubleOf(m),
		}
		if name == g.cfg.Name && m.Run == g.run {
			row.Trouble = g.report.trouble
		}
		if slices.Contains(l.Awaited, name) {
			row.Phase, row.Reason, row.LiveHash, row.WaitingFor = status.Waiting, status.LedgerRestored, "", nil
			row.Trouble = "its keyturn has not registered since the ledger went backwards, so this record is out of date"
		}
		if shape, ok := m.Published(); ok {
			row.PublishedHash, row.WriteKeys = shape.Hash, writeKeys(shape)
			row.SameKeys = g.published != nil && plan.SameKeys(shape, g.published.Shape())
		}
		rows = append(rows, row)
	}
	return rows
}

func writeKeys(shape config.Shape) map[string]string {
	keys := make(map[string]string, len(shape.Rules))
	for pattern, readers := range shape.Rules {
		keys[pattern] = readers[0].String()
	}
	return keys
}
