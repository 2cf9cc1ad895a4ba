package daemon

import (
	"context"
	"errors"
	"os"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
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
	if d.revoked, err = revoke.Open(revoke.Config{StateDir: d.StateDir, Member: d.MemberName, Store: d.store}); err != nil {
		return err
	}
	if d.revoked.Damage != "" {
		d.dir.Damage = append(d.dir.Damage, d.revoked.Damage)
	}
	cfg.Holds = append(cfg.Holds, func(in plan.Input, step *plan.Step) *status.Cause { return d.revoked.Hold(ctx, in, step) })
	d.gate, d.announcer = gate.New(cfg), d.newAnnouncer()
	d.wireRewriter()
	d.wireAuditor()
	d.wireFinisher(ctx)
	d.upkeeper = upkeeper{clock: d.clock, wake: newSignal(), snapshot: d.gate.Snapshot, look: d.lookOverInstallation}
	d.registerMetrics()
	d.reloader, err = reloader.New(reloader.Config{
		Path: d.Source, Gate: d.gate, Registerer: d.registry, ProbeInterval: d.KMSProbeInterval, ProviderErr: d.kms.ProviderErr,
		OnPass: func(result reloader.Result) { d.gate.Done(ctx, result) },
	})
	return err
}
