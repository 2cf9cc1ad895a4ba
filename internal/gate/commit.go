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
	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

// errOvertaken ends a step that is no longer the next one. Another pass follows.
var errOvertaken = errors.New("the cluster changed while the step was being prepared, so it will be planned again")

// commit publishes a step whose config has proved healthy. That and the hooks
// take time, so the step is planned again on the very ledger that it is
// reserved in.
func (g *Gate) commit(ctx context.Context, step *plan.Step) error {
	restores := g.Restores
	for _, prove := range g.cfg.Proofs {
		if cause := prove(ctx, g.Survey.Input, step); cause != nil {
			return cause
		}
	}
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

	if err := g.cfg.Disk.Put(step.File.Bytes()); err != nil {
		return fmt.Errorf("cannot archive the next config: %w", err)
	}
	if step.Reserve && g.HasServer {
		if err := g.reserve(ctx, step); err != nil {
			return err
		}
	}
	if g.Restores != restores {
		return errOvertaken // etcd has been restored since the proofs were made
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
	return step != nil && g.failure.hash != step.File.Hash() && len(step.File.KMSEntries()) == 0 &&
		!g.cfg.Hooks.Has(hooks.PreSwap) && !g.cfg.Hooks.Has(hooks.PreRetire) && (!step.Reserve || !g.HasServer)
}

func (g *Gate) event(step *plan.Step) hooks.Event {
	return hooks.Event{
		Step: string(step.Kind), Member: g.cfg.Name,
		SourceHash: g.SourceHash, PreviousHash: g.record.Published, NextHash: step.File.Hash(),
		Added: step.Added, Promoted: step.Promoted, Retired: step.Dropped,
	}
}

// reserve adds the step's config to this member's record by compare-and-swap.
// One that is then not published is withdrawn by the next pass, which rewrites
// the record from the tracker.
func (g *Gate) reserve(ctx context.Context, step *plan.Step) error {
	g.observe(ctx, true)
	err := retryOnConflict(func() error {
		if _, d := g.decide(ctx); d.Step == nil || d.Step.File.Hash() != step.File.Hash() {
			return errOvertaken
		}
		if !g.HasEtcd {
			return nil
		}
		m := g.member()
		m.Running = append(slices.Clip(m.Running), step.File.Shape())
		return g.register(ctx, m)
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errOvertaken), errors.Is(err, ledger.ErrConflict):
		return errOvertaken
	}
	return ledger.CauseOf(err)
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
	var approved []status.Allowance
	g.Requests.amend(func(r *requests) { approved, r.approved = r.approved, step.Outlasting(r.approved) })
	giveBack := func() { g.Requests.amend(func(r *requests) { r.approved = union(r.approved, approved) }) }
	g.record.Pending = &statedir.Pending{Hash: step.File.Hash(), Stamp: content.Stamp, StillOverwritten: step.StillOverwritten}
	if err := g.save(); err != nil {
		giveBack()
		return fmt.Errorf("cannot write the state: %w", err)
	}
	if err := g.cfg.Disk.Publish(step.File); err != nil {
		if after, err := g.cfg.Disk.ReadPublished(); err == nil && config.Hash(after.Data) != step.File.Hash() {
			giveBack() // it failed before the rename
		}
		return fmt.Errorf("cannot write the published file: %w", err)
	}
	g.recordPublish(step.File, g.cfg.Now(), step.Summary, g.scans.Revision())
	g.Requests.amend(func(r *requests) {
		r.done = append(slices.Clip(r.done), status.Step{Kind: step.Kind, Summary: step.Summary, Done: true})
	})
	g.failure = failure{}
	g.SaveErr = g.save() // if this fails, the Pending on disk tells a restart of the publish
	return nil
}

func (g *Gate) recordPublish(f *config.File, at time.Time, summary string, scanned int64) {
	if !g.record.Pending.StillOverwritten {
		g.record.Overwritten = nil
	}
	g.Published, g.record.Published = f, f.Hash()
	g.record.Pending = nil
	g.Rewrites.Published()
	if g.HasServer {
		g.Tracker.Publish(f.Shape(), at)
		g.observed = time.Time{}
	}
	_ = g.cfg.Disk.Log(statedir.Event{Time: at, Kind: statedir.Published, Hash: f.Hash(), Detail: summary, Revision: scanned}) // the archive is what counts
}

// hookRetry keeps a veto from running the hooks on every pass.
const hookRetry = 10 * time.Second

// failure is why the last attempt at a step failed. It stands while the step is tried again.
type failure struct {
	hash    string
	cause   *status.Cause
	retryAt time.Time
}

// Done is told how each pass ended. It is a reloader.Config.OnPass.
func (g *Gate) Done(ctx context.Context, result reloader.Result) {
	err := result.Err
	if g.attempt == nil || result.Swapped || err == nil || errors.Is(err, errOvertaken) || errors.Is(err, g.SourceErr) {
		return
	}
	cause, isCause := errors.AsType[*status.Cause](err)
	if unhealthy, ok := errors.AsType[*reloader.UnhealthyError](err); ok {
		cause = status.Waiting.Because(status.KMSUnhealthy, "%s", strings.Join(Unhealthy(unhealthy.Providers), "; ")).
			WithHint("mend the plugin or its endpoint; or, to publish regardless, run %s", plan.Approval(g.SourceHash, status.AllowUnhealthyKMS))
	} else if invalid, ok := errors.AsType[*config.Error](err); ok {
		cause = status.Refused.Because(status.SourceInvalid, "%w", invalid)
	} else if !isCause {
		cause = status.Waiting.Because(status.PublishFailed, "%w", err)
	}
	g.Failure, g.failure = cause, failure{hash: g.attempt.Hash(), cause: cause}
	switch {
	case cause.Reason == status.HookFailed:
		g.failure.retryAt = g.cfg.Now().Add(hookRetry)
	case kmsclient.IsFragile(err), isCause && cause.Reason == status.KMSUnhealthy: // a Decrypt was denied
		g.failure.retryAt = g.cfg.Now().Add(kmsclient.Backoff().Duration)
	}
	g.takeSnapshot(ctx)
}

// Unhealthy has a line for each KMS provider that failed its check.
func Unhealthy(checks []kms.Health) (lines []string) {
	for _, h := range checks {
		if h.Err != nil {
			lines = append(lines, fmt.Sprintf("KMS provider %s is not healthy: %s", text.Safe(h.Provider), fault.Message(h.Err)))
		}
	}
	return lines
}
