package daemon

import (
	"context"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

var _ control.Daemon = (*daemon)(nil)

// status is the gate's, with what the work outside the loop has found.
func (d *daemon) status() status.Status {
	view := d.gate.View()
	s := view.Status
	s.Warnings = slices.Concat(s.Warnings, d.dir.Damage)
	d.rewriter.amend(&s, view.Rewrite)
	d.auditor.amend(&s, view)
	d.notifier.amend(&s)
	for _, h := range d.reloader.Health() {
		if h.Err != nil {
			s.Warnings = append(s.Warnings, h.Provider+" is unhealthy: "+h.Err.Error())
		}
	}
	return s
}

func (d *daemon) Report(context.Context, control.None) (control.Report, error) {
	r := control.Report{
		RewriteFor: d.gate.View().Rewrite.AskedFor, Status: d.status(), SourcePath: d.Source, PublishedPath: d.dir.PublishedPath(),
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

func (d *daemon) AskRewrite(_ context.Context, sourceHash string) (control.None, error) {
	defer d.reloader.Reload()
	return control.None{}, d.gate.AskRewrite(sourceHash)
}

func (d *daemon) Rescan(context.Context, control.None) (control.None, error) {
	d.rescan()
	return control.None{}, nil
}

func (d *daemon) RemoveMember(ctx context.Context, r control.Removal) (control.None, error) {
	defer d.reloader.Reload()
	return control.None{}, d.gate.RemoveMember(ctx, r.Name, r.Force)
}

func (d *daemon) Stale(ctx context.Context, _ control.None) (control.Staleness, error) {
	order := d.gate.View().Rewrite
	stale := control.Staleness{SourceHash: order.SourceHash, Cause: order.Blocked}
	if stale.Cause != nil || d.store == nil || order.Config == nil {
		return stale, nil //nolint:nilerr // the cause is the answer
	}
	result, err := rewrite.Run(ctx, rewrite.Options{Etcd: d.Cluster.Etcd, Config: order.Config, DryRun: true})
	switch {
	case err != nil:
		return stale, status.Waiting.Because(status.EtcdUnavailable, "%w", err)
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
