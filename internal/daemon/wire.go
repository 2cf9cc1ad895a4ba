package daemon

import (
	"context"
	"fmt"
	"os"
	"slices"

	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/hooks"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/report"
	"github.com/keyturn-project/keyturn/internal/rewrite"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/survey"
	"github.com/keyturn-project/keyturn/internal/text"
	"github.com/keyturn-project/keyturn/reloader"
)

// wire connects the gate and the loops to each other and to the world.
func (d *daemon) wire(ctx context.Context, disk gate.Disk) (err error) {
	d.notifier.events = make(chan hooks.Event, 64)
	hostname, _ := os.Hostname() // then the server's own word names its Lease
	cfg := gate.Config{
		Name: d.MemberName, ID: d.dir.ID, Lease: ledger.LeaseName(hostname), Disk: disk, Plugins: ledger.Plugins{},
		Drain: d.Drain, AutoRewrite: d.AutoRewrite, Hooks: d.Hooks, Now: d.clock.Now,
		OnPublish: d.notifier.add, OnSnapshot: d.onSnapshot,
	}
	if d.Cluster.API != nil {
		cfg.Server = d.Cluster.API
	}
	if d.Cluster.Etcd != nil {
		if d.store, err = ledger.NewStore(d.Cluster.Etcd); err != nil {
			return err
		}
		cfg.Etcd = survey.Store{Store: d.store, Client: d.Cluster.Etcd, Keys: func() value.ResourceTransformers {
			if d.reloader.Current() == nil {
				return nil
			}
			return d.reloader
		}}
	}
	d.gate = gate.New(cfg)
	d.rewriter = rewriter{
		clock: d.clock, wake: newSignal(), keyIDs: d.keyIDs, rewrite: d.rewrite, onEnd: d.onRewrite,
		order: func() gate.RewriteOrder { return d.gate.Snapshot().Rewrite },
	}
	d.auditor = auditor{
		clock: d.clock, wake: newSignal(), interval: d.ScanInterval, snapshot: d.gate.Snapshot,
		onDue: func() { d.rewriter.again.Store(true) },
		scan: func(ctx context.Context, published *config.File) (*scan.Result, error) {
			return scan.Run(ctx, scan.Etcd(d.Cluster.Etcd), scan.Options{Config: published, Spares: d.dir.Files()})
		},
	}
	d.registerMetrics()
	d.reloader, err = reloader.New(reloader.Config{
		Path: d.Source, Gate: d.gate, Registerer: d.registry,
		OnPass: func(result reloader.Result) { d.gate.Done(ctx, result) },
	})
	return err
}

// snapshot gathers what the gate and the loops know.
func (d *daemon) snapshot() report.Snapshot {
	s := report.Snapshot{
		Snapshot: d.gate.Snapshot(), Audit: d.auditor.latest.Load(), KMS: d.reloader.Health(), Faults: slices.Clone(d.dir.Damage),
		Rewriter: report.Rewriter{Progress: d.rewriter.progress.Load(), Failure: d.rewriter.failure.Load()},
	}
	if failure := d.notifier.failure.Load(); failure != nil {
		s.Faults = append(s.Faults, *failure)
	}
	return s
}

func (d *daemon) status() status.Status { return report.Status(d.snapshot()) }

// onSnapshot wakes the loops, and logs a change of phase.
func (d *daemon) onSnapshot(ctx context.Context, _ *gate.Snapshot) ledger.Summary {
	d.rewriter.wake.send()
	d.auditor.wake.send()
	snapshot := d.snapshot()
	s, old := report.Status(snapshot), d.logged
	changed := old.Phase != s.Phase || old.Reason != s.Reason || old.SourceHash != s.SourceHash
	if changed && s.Reason != status.SourceInvalid && s.Reason != status.Publishing { // which are logged where they happen
		klog.FromContext(ctx).Info(string(s.Phase), "reason", s.Reason, "message", text.SafeLines(s.Error()))
	}
	d.logged = s
	return report.Summary(snapshot)
}

func (d *daemon) keyIDs() string {
	var ids []string
	for _, h := range d.reloader.Health() {
		ids = append(ids, h.KeyID)
	}
	return fmt.Sprint(ids)
}

func (d *daemon) rewrite(ctx context.Context, opts rewrite.Options) (*rewrite.Result, error) {
	opts.Etcd, opts.API, opts.Concurrency, opts.QPS = d.Cluster.Etcd, d.Cluster.API, d.RewriteConcurrency, d.RewriteQPS
	return rewrite.RunExclusively(ctx, d.store, opts)
}

func (d *daemon) onRewrite(order gate.RewriteOrder, result *rewrite.Result) {
	if result != nil && result.Rewritten > 0 {
		d.auditor.again.Store(true)
	}
	if result != nil && result.Complete {
		d.gate.Rewritten(order, result.Rewritten)
	}
	d.gate.Rescan()
	d.reloader.Reload()
}
