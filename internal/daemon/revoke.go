package daemon

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// wireRevocations has the gate keep old keys from writing again. Its hold comes
// first, as a source that it objects to is not shared, whatever else that waits for.
func (d *daemon) wireRevocations(ctx context.Context, cfg *gate.Config) (err error) {
	list := revoke.Config{StateDir: d.StateDir, Member: d.MemberName, Archive: d.dir.Archive}
	if d.store != nil {
		list.Store = d.store
	}
	if d.revoked, err = revoke.Open(list); err != nil {
		return err
	}
	d.dir.Damage = append(d.dir.Damage, d.revoked.Damage...)
	hold := func(in plan.Input, step *plan.Step) *status.Cause { return d.revoked.Hold(ctx, in, step) }
	cfg.Holds = slices.Insert(cfg.Holds, 0, hold)
	return nil
}

// noteFinished records which keys a change has replaced, once it is finished.
func (d *daemon) noteFinished(ctx context.Context, s *gate.Snapshot, headline *status.Cause) {
	if s.Survey == nil || (headline.Phase != status.InSync && !headline.Reason.IsLeftovers()) {
		return
	}
	if err := d.revoked.NoteFinished(ctx, s.Survey.Input); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot record which keys have been replaced", "err", err)
	}
}

func (d *daemon) Revoke(ctx context.Context, next config.Shape) ([]string, error) {
	defer d.reloader.Reload()
	keys, err := d.revoked.Revoke(ctx, d.dir.Shapes(), next, d.clock.Now())
	if err != nil {
		return nil, fault.Unknown(err)
	}
	return keys, nil
}

// syncRevocations keeps a copy of what other members revoke, and puts back what
// a restore of etcd has lost.
func (d *daemon) syncRevocations(ctx context.Context) time.Duration {
	if err := d.revoked.Sync(ctx); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot follow the list of revoked keys", "err", err)
	}
	d.reloader.Reload()
	return loop.Idle
}
