package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/hooks"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/report"
	"github.com/keyturn-project/keyturn/internal/rewrite"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/statedir"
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
		OnPublish: d.notifier.add, OnSnapshot: d.onSnapshot, SampleLife: d.KMSProbeInterval,
		KMSOut: d.kmsOut,
		Setup:  (&survey.Flags{Cluster: d.Cluster, Published: d.dir.PublishedPath(), OnManifest: func() { d.keepManifest(ctx) }}).Setup,
	}
	d.kms = d.newKMSWatcher()
	if d.Cluster.API != nil {
		cfg.Server = d.Cluster.API
	}
	if d.Cluster.Etcd != nil {
		if d.store, err = ledger.NewStore(d.Cluster.Etcd); err != nil {
			return err
		}
		cfg.Holds, cfg.Prove = append(cfg.Holds, d.kms.Hold), d.kms.Prove
		cfg.Etcd = survey.Store{Store: d.store, Client: d.Cluster.Etcd, Keys: func() value.ResourceTransformers {
			if d.reloader.Current() == nil {
				return nil
			}
			return d.reloader
		}}
	}
	if err := errors.Join(d.wireSchedule(), d.wireSharing(ctx, &cfg)); err != nil {
		return err
	}
	if d.revoked, err = d.openRevocations(); err != nil {
		return err
	}
	if d.revoked.Damage != "" {
		d.dir.Damage = append(d.dir.Damage, d.revoked.Damage)
	}
	cfg.Holds = append(cfg.Holds, func(in plan.Input, step *plan.Step) *status.Cause { return d.revoked.Hold(ctx, in, step) })
	d.gate, d.announcer = gate.New(cfg), d.newAnnouncer()
	d.rewriter = rewriter{
		clock: d.clock, wake: newSignal(), keyIDs: func() string { return fmt.Sprint(d.keyIDs()) }, rewrite: d.rewrite, onEnd: d.onRewrite,
		order: d.rewriteOrder,
	}
	d.auditor = auditor{
		clock: d.clock, wake: newSignal(), interval: d.ScanInterval, snapshot: d.gate.Snapshot,
		onDue: func() { d.rewriter.again.Store(true) },
		scan: func(ctx context.Context, published *config.File) (*scan.Result, error) {
			result, err := scan.Run(ctx, scan.Etcd(d.Cluster.Etcd), scan.Options{Config: published, Spares: d.dir.Files(), ListCRDs: true})
			d.auditFailing.Store(err != nil || result.Empty)
			d.kms.Audited(result)
			return result, err
		},
	}
	d.finisher = finisher{
		clock: d.clock, wake: newSignal(), store: d.store, snapshot: d.gate.Snapshot, keyIDs: d.keyIDs, rewriteFor: d.gate.RewriteFor,
		wasPublished: func(r *ledger.Rotation) bool { return slices.ContainsFunc(d.dir.Files(), r.WrittenBy) },
		onChange:     func(r ledger.Rotations) { d.log(ctx, statedir.Unrecorded(d.dir.History(), r)...) },
		askRewrite:   func(hash string) { _ = d.AskRewrite(ctx, hash) }, // it stands even if it could not be saved
	}
	d.upkeeper = upkeeper{clock: d.clock, wake: newSignal(), snapshot: d.gate.Snapshot, look: d.lookOverInstallation}
	d.registerMetrics()
	d.reloader, err = reloader.New(reloader.Config{
		Path: d.Source, Gate: d.gate, Registerer: d.registry, ProbeInterval: d.KMSProbeInterval, ProviderErr: d.kms.ProviderErr,
		OnPass: func(result reloader.Result) { d.gate.Done(ctx, result) },
	})
	return err
}

// snapshot gathers what the gate and the loops know.
func (d *daemon) snapshot() report.Snapshot {
	s := report.Snapshot{
		Snapshot: d.gate.Snapshot(), Audit: d.auditor.latest.Load(), KMS: d.reloader.Health(), Lost: d.kms.Lost(), Faults: slices.Clone(d.dir.Damage),
		AuditFailing: d.auditFailing.Load(), Rewriter: report.Rewriter{
			Progress: d.rewriter.progress.Load(), Failure: d.rewriter.failure.Load(),
			Pause: d.rewriter.pause.Load(), Leftovers: d.rewriter.leftovers.Load(),
		},
		Share: d.sharer.view(), Schedule: d.scheduler.latest.Load(), PostSwap: d.notifier.failure.Load(),
	}
	s.Faults = append(s.Faults, d.revocationFaults(s.Snapshot)...)
	if warnings := d.fileWarnings.Load(); warnings != nil {
		s.Faults = append(s.Faults, *warnings...)
	}
	s.Faults = append(s.Faults, d.upkeeper.warnings()...)
	rotations, keyIDs := d.finisher.record(), d.keyIDs()
	if r := rotations.Current; r != nil {
		s.Rotation = &status.Rotation{Member: r.Member, Started: r.Started, NewKeys: r.KeyNames(), Delivered: r.WrittenBy(s.Source)}
	}
	for _, provider := range slices.Sorted(maps.Keys(keyIDs)) {
		s.KeyIDs = append(s.KeyIDs, status.KeyID{Provider: provider, ID: keyIDs[provider], Since: rotations.Since(provider, keyIDs[provider])})
	}
	return s
}

func (d *daemon) status() status.Status { return report.Status(d.snapshot()) }

// onSnapshot wakes the loops, and logs a change of phase.
func (d *daemon) onSnapshot(ctx context.Context, now *gate.Snapshot) ledger.Summary {
	before := cmp.Or(d.previous, &gate.Snapshot{})
	if d.previous = now; now.Rewrite.Drained && !before.Rewrite.Drained {
		d.auditor.again.Store(true) // writes under other keys have ended, or the etcd has been verified
	}
	if now.Published != before.Published && now.Published != nil {
		d.fileWarnings.Store(new(now.Published.Warnings()))
	}
	d.sharer.onSnapshot(now)
	d.scheduler.wake.send()
	d.finisher.wake.send()
	d.rewriter.wake.send()
	d.auditor.wake.send()
	d.upkeeper.wake.send()
	snapshot := d.snapshot()
	s, old := report.Status(snapshot), d.logged
	changed := old.Phase != s.Phase || old.Reason != s.Reason || old.SourceHash != s.SourceHash
	if changed && s.Reason != status.SourceInvalid && s.Reason != status.Publishing { // which are logged where they happen
		klog.FromContext(ctx).Info(string(s.Phase), "reason", s.Reason, "message", text.SafeLines(s.Error()))
	}
	if d.logged = s; d.announcer != nil {
		d.announcer.Note(report.ForCluster(snapshot))
	}
	return report.Summary(snapshot)
}

func (d *daemon) rewrite(ctx context.Context, opts rewrite.Options) (*rewrite.Result, error) {
	opts.Etcd, opts.API, opts.Concurrency, opts.QPS = d.Cluster.Etcd, d.Cluster.API, d.RewriteConcurrency, d.RewriteQPS
	d.rewriteBegan = d.clock.Now()
	result, err := rewrite.RunExclusively(ctx, d.store, opts)
	if result != nil && result.Rewritten > 0 {
		d.log(ctx, statedir.RewriteEvent(d.clock.Now(), result.Rewritten, result.Remaining, result.Revision))
	}
	return result, err
}

func (d *daemon) onRewrite(order gate.RewriteOrder, result *rewrite.Result) {
	if result != nil && result.Rewritten > 0 {
		d.auditor.again.Store(true)
		d.kms.Rescan()
	}
	if result != nil && result.Settled {
		d.gate.Rewritten(order, result.Rewritten)
		d.finisher.proof.Store(&proof{order, d.rewriteBegan, result.Revision})
	}
	d.gate.Rescan()
	d.reloader.Reload()
}

// keepManifest copies the API server's manifest to the state directory.
func (d *daemon) keepManifest(ctx context.Context) {
	data, err := os.ReadFile(d.Cluster.Options.Manifest)
	if err == nil {
		err = statedir.WriteFile(filepath.Join(d.StateDir, statedir.ManifestCopy), data)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot keep a copy of the API server's manifest")
	}
}

// watchRewrites looks again after anyone has moved objects.
func (d *daemon) watchRewrites(ctx context.Context) {
	seen := int64(-1)
	d.store.WatchRecords(ctx, ledger.RewriteRecord, func() {
		record, err := d.store.Get(ctx, ledger.RewriteRecord)
		if err != nil {
			return
		}
		if seen >= 0 && record.Revision != seen {
			d.auditor.again.Store(true)
			d.gate.Moved()
			d.reloader.Reload()
		}
		seen = record.Revision
	})
}
