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

// View is what the gate concluded last. It is never changed once made.
type View struct {
	Status status.Status
	// Published is nil before the first publish.
	Published *config.File
	// Unconfirmed is whether there is an API server that has yet to confirm Published.
	Unconfirmed bool
	Rewrite     RewriteOrder
	// ForeignChanges and Restores count since the daemon started.
	ForeignChanges, Restores int64
}

// RewriteOrder says whether to rewrite now.
type RewriteOrder struct {
	// Wanted is whether anyone asks for a rewrite.
	Wanted bool
	// AskedFor is the source, present or to come, that this member's operator has asked one for.
	AskedFor string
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

// View returns at once, even during a pass.
func (g *Gate) View() *View { return g.view.Load() }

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
	if g.publishedPluginOut() {
		return "a KMS plugin of its published file does not answer (if the socket has moved, link the old path to the new one)"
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
