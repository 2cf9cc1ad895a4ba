package daemon

import (
	"context"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

var _ control.Daemon = (*daemon)(nil)

func (d *daemon) Report(context.Context) (control.Report, error) {
	r := control.Report{
		RewriteFor: d.gate.RewriteFor(), Status: d.status(), SourcePath: d.Source, PublishedPath: d.dir.PublishedPath(),
		Cluster: d.Cluster.Options, HasEtcd: d.Cluster.Etcd != nil, HasServer: d.Cluster.API != nil,
	}
	if data, err := config.ReadFile(d.Source); err == nil {
		r.OnDisk = config.Hash(data)
	}
	return r, nil
}

func (d *daemon) Approve(ctx context.Context, a control.Approval) (_ control.Approval, err error) {
	defer d.reloader.Reload()
	a.SourceHash, err = d.gate.Approve(ctx, a.SourceHash, a.Allow)
	return a, err
}

func (d *daemon) AskRewrite(_ context.Context, sourceHash string) error {
	defer d.reloader.Reload()
	return d.gate.AskRewrite(sourceHash)
}

func (d *daemon) Rescan(context.Context) error {
	d.rescan()
	return nil
}

func (d *daemon) RemoveMember(ctx context.Context, r control.Removal) error {
	defer d.reloader.Reload()
	return d.gate.RemoveMember(ctx, r.Name, r.Force)
}

func (d *daemon) Route(ctx context.Context, source []byte) ([]status.Step, error) {
	f, err := config.Parse(source)
	if err != nil {
		return nil, err
	}
	steps, obstacle := plan.Route(d.gate.SurveyFor(ctx, f).Input)
	if obstacle != nil {
		return nil, obstacle
	}
	return steps, nil
}

func (d *daemon) Stale(ctx context.Context) (control.Staleness, error) {
	order := d.gate.Snapshot().Rewrite
	stale := control.Staleness{SourceHash: order.SourceHash, Cause: order.Blocked}
	if stale.Cause != nil || d.store == nil || order.Config == nil {
		return stale, nil //nolint:nilerr // the cause is the answer
	}
	result, err := rewrite.Run(ctx, rewrite.Options{Etcd: d.Cluster.Etcd, Config: order.Config, DryRun: true})
	switch {
	case err != nil:
		return stale, err
	case !result.Complete:
		stale.Cause = status.Waiting.Because(status.KeyInUse, "%s not under the write key", text.Count(result.Stale, "stored object"))
		if !order.Wanted {
			stale.Cause.Hint = `run "keyturn rewrite"`
		}
	case !order.Drained:
		stale.Cause = status.Converging.Because(status.Draining, "writes under the previous key may still be in flight")
	}
	return stale, nil
}
