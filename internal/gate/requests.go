package gate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// Approve grants allowances to the current source, which hash must name.
func (g *Gate) Approve(ctx context.Context, hash string, allow []status.Allowance) (sourceHash string, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.source == nil && g.sourceErr != nil:
		return "", fmt.Errorf("the source is refused, and no approval changes that: %w", g.sourceErr)
	case g.source == nil || !text.IsHashPrefix(hash, g.sourceHash):
		return "", fault.Errorf("%q is not the hash of the source, which is %s; nothing was approved", hash, text.ShortHash(g.sourceHash)).
			WithHint(`look at "keyturn status" again, as the file may have changed`)
	}
	before := g.record.Approved
	approved := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, allow))))
	words := make([]string, len(allow))
	for i, a := range allow {
		words[i] = string(a)
	}
	detail := strings.Join(words, ",")
	if err := g.cfg.Disk.Log(statedir.Event{Time: g.cfg.Now(), Kind: statedir.Approved, Hash: g.sourceHash, Detail: detail}); err != nil {
		return "", fmt.Errorf("cannot record the approval: %w", err)
	}
	g.record.Approved = approved
	if err := g.save(); err != nil {
		g.record.Approved = before
		return "", fmt.Errorf("cannot record the approval: %w", err)
	}
	klog.FromContext(ctx).Info("Approved", "hash", g.sourceHash, "allow", detail)
	return g.sourceHash, nil
}

// AskRewrite asks for a rewrite once the source has this hash and every server
// writes its keys. The request may come before the source does, and stands until
// the source is live, which is how a rotation under way is told from none.
func (g *Gate) AskRewrite(sourceHash string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.record.RewriteFor = sourceHash
	g.report.requests++
	view := *g.View()
	view.Rewrite.AskedFor = sourceHash // for a caller that looks before the next pass
	g.view.Store(&view)
	return g.save()
}

// Rewritten reports that a scan found nothing stale under an order.
func (g *Gate) Rewritten(order RewriteOrder, moved int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if order.SourceHash != g.record.Source {
		return
	}
	isRewrite := func(s status.Step) bool { return s.Kind == status.RewriteStep }
	if (moved > 0 || order.Drained && g.rewriteAsked()) && !slices.ContainsFunc(g.record.Steps, isRewrite) {
		g.record.Steps = append(g.record.Steps, status.Step{Kind: status.RewriteStep, Summary: "move stored objects to the write key", Done: true})
	}
	g.report.rewritten = order
}

// awaitsRewrite reports whether the rewrite that was asked for here is still to be done.
func (g *Gate) awaitsRewrite() bool {
	done := g.report.rewritten.Drained && g.report.rewritten.Same(g.report.rewrite)
	return g.rewriteAsked() && g.cfg.Cluster != nil && !done
}

func (g *Gate) rewriteAsked() bool { return g.source != nil && g.record.RewriteFor == g.sourceHash }

// rewriteWanted also counts the requests of peers, so that one which dies leaves its work to the rest.
func (g *Gate) rewriteWanted() bool {
	if g.source == nil || g.cfg.Cluster == nil {
		return false
	}
	if g.cfg.AutoRewrite || g.rewriteAsked() {
		return true
	}
	if l := g.members.ledger; l != nil {
		for name, m := range l.Members {
			if name != g.cfg.Name && m.Rewrite && m.SourceHash == g.sourceHash {
				return true
			}
		}
	}
	return false
}
