package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/hooks"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
)

// errOvertaken ends a step that is no longer the next one. Another pass follows.
var errOvertaken = errors.New("the cluster changed while the step was being prepared, so it will be planned again")

// commit publishes a step whose config has proved healthy. That and the hooks
// take time, so the step is planned again on the very ledger that it is
// reserved in.
func (g *Gate) commit(ctx context.Context, step *plan.Step) error {
	event := g.event(step)
	points := []hooks.Point{hooks.PreSwap}
	if step.Kind == status.RetireStep {
		points = []hooks.Point{hooks.PreRetire, hooks.PreSwap}
	}
	for _, point := range points {
		if err := g.cfg.Hooks.Run(ctx, point, event); err != nil {
			return status.Waiting.Because(status.HookFailed, "%w", err).WithHint("the step will be tried again")
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.cfg.Disk.Put(step.File.Bytes()); err != nil {
		return fmt.Errorf("cannot archive the next config: %w", err)
	}
	if step.Reserve && g.cfg.Server != nil {
		if err := g.reserve(ctx, step); err != nil {
			return err
		}
	}
	if err := g.publish(ctx, step); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Published", "step", step.Kind, "change", step.Summary, "hash", step.File.Hash())
	if g.cfg.OnPublish != nil {
		g.cfg.OnPublish(event)
	}
	return nil
}

// publishesAtOnce reports whether commit will come to publish, which saves the
// record, without waiting for a KMS, a hook or the ledger. A step that has failed
// before may not get that far.
func (g *Gate) publishesAtOnce(step *plan.Step) bool {
	return step != nil && g.report.failure.hash != step.File.Hash() && len(step.File.KMSEntries()) == 0 &&
		!g.cfg.Hooks.Has(hooks.PreSwap) && !g.cfg.Hooks.Has(hooks.PreRetire) && (!step.Reserve || g.cfg.Server == nil)
}

func (g *Gate) event(step *plan.Step) hooks.Event {
	g.mu.Lock()
	defer g.mu.Unlock()
	return hooks.Event{
		Step: string(step.Kind), Member: g.cfg.Name,
		SourceHash: g.sourceHash, PreviousHash: g.record.Published, NextHash: step.File.Hash(),
		Added: step.Added, Promoted: step.Promoted, Retired: step.Dropped,
	}
}

// reserve adds the step's config to this member's record by compare-and-swap.
// One that is then not published is withdrawn by the next pass, which rewrites
// the record from the tracker.
func (g *Gate) reserve(ctx context.Context, step *plan.Step) error {
	g.observe(ctx, true)
	for range swapAttempts {
		_, d := g.decide(ctx)
		if d.Step == nil || d.Step.File.Hash() != step.File.Hash() {
			return errOvertaken
		}
		if g.cfg.Cluster == nil {
			return nil
		}
		m := g.member()
		m.Running = append(slices.Clip(m.Running), step.File.Shape())
		if err := g.register(ctx, m); !errors.Is(err, ledger.ErrConflict) {
			if err != nil {
				return ledgerCause(err)
			}
			return nil
		}
	}
	return errOvertaken
}

// publish replaces the published file, leaving enough behind for tend to tell
// after a crash whether it did.
func (g *Gate) publish(ctx context.Context, step *plan.Step) error {
	content, err := g.cfg.Disk.ReadPublished()
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case len(content.Data) > 0 && config.Hash(content.Data) != g.record.Published:
		return errOvertaken
	}
	approved := g.record.Approved
	if g.published == nil || len(step.Moved) > 0 {
		// Given to get past this step, it must not waive the scan of a retirement that follows.
		g.record.Approved = slices.DeleteFunc(slices.Clone(approved), func(a status.Allowance) bool { return a == status.AllowDropKey })
	}
	g.record.Pending = &statedir.Pending{Hash: step.File.Hash(), Stamp: content.Stamp}
	if err := g.save(); err != nil {
		g.record.Approved = approved
		return fmt.Errorf("cannot write the state: %w", err)
	}
	if err := g.cfg.Disk.Publish(step.File); err != nil {
		if after, err := g.cfg.Disk.ReadPublished(); err == nil && config.Hash(after.Data) != step.File.Hash() {
			g.record.Approved = approved // it failed before the rename
		}
		return fmt.Errorf("cannot write the published file: %w", err)
	}
	g.recordPublish(step.File, g.cfg.Now(), step.Summary)
	g.record.Steps = append(g.record.Steps, status.Step{Kind: step.Kind, Summary: step.Summary, Done: true})
	g.report.failure = failure{}
	g.report.saveErr = g.save() // Pending stands in for it
	return nil
}

func (g *Gate) recordPublish(f *config.File, at time.Time, summary string) {
	g.published, g.record.Published, g.record.Pending, g.record.Displaced = f, f.Hash(), nil, nil
	if g.cfg.Server != nil {
		g.tracker.Publish(f.Shape(), at)
		g.observed = time.Time{}
	}
	_ = g.cfg.Disk.Log(statedir.Event{Time: at, Kind: statedir.Published, Hash: f.Hash(), Detail: summary}) // the archive is what counts
}

func publishFailed(err error) *status.Cause {
	return status.Waiting.Because(status.PublishFailed, "%w", err)
}
