package daemon

import (
	"context"
	"os"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/reloader"
)

// wire connects the gate and the loops to each other and to the world.
func (d *daemon) wire(ctx context.Context, disk gate.Disk) (err error) {
	hostname, _ := os.Hostname() // then the server's own word names its Lease
	cfg := gate.Config{
		Name: d.MemberName, ID: d.dir.ID, Lease: ledger.LeaseName(hostname), Disk: disk, Plugins: ledger.Plugins{},
		Drain: d.Drain, AutoRewrite: d.AutoRewrite, Hooks: d.Hooks, Now: d.clock.Now,
		OnPublish: func(e hooks.Event) { d.notifier.add(e); d.loops.notify.Wake() }, OnSnapshot: d.onSnapshot, SampleLife: d.KMSProbeInterval,
		KMSOut: d.kmsOut, MayHavePeers: d.Publish != "" && !d.SingleServer,
		Setup: (&survey.Flags{Cluster: d.Cluster, Published: d.dir.PublishedPath(), OnManifest: func() { d.keepManifest(ctx) }}).Setup,
	}
	d.kms = d.newKMSWatcher()
	if d.Cluster.API != nil {
		cfg.Server = d.Cluster.API
	}
	if d.Cluster.Etcd != nil {
		if d.store, err = ledger.NewStore(d.Cluster.Etcd); err != nil {
			return err
		}
		cfg.Holds = append(cfg.Holds, d.kms.Hold)
		cfg.Proofs = []gate.Proof{d.kms.Prove}
		if len(d.Recovery.Recipients) > 0 {
			cfg.Proofs = append(cfg.Proofs, d.sealer().Prove)
		}
		cfg.Etcd = survey.Store{Store: d.store, Client: d.Cluster.Etcd, Keys: func() value.ResourceTransformers {
			if d.reloader.Current() == nil {
				return nil
			}
			return d.reloader
		}}
	}
	if d.rotator, err = d.newRotator(ctx); err != nil {
		return err
	}
	if err := d.wireSharing(ctx, &cfg); err != nil {
		return err
	}
	if err := d.wireRevocations(ctx, &cfg); err != nil {
		return err
	}
	d.wireFileMode(&cfg)
	d.gate, d.announcer = gate.New(cfg), d.newAnnouncer()
	d.notifier.hooks = d.Hooks
	d.rewriter = rewriter{clock: d.clock, order: d.rewriteOrder, keyIDs: d.keyIDs, rewrite: d.rewrite, onEnd: d.onRewrite}
	d.auditor = auditor{clock: d.clock, interval: d.ScanInterval, snapshot: d.gate.Snapshot, scan: d.scanAll, onDue: d.rewriter.doubt}
	d.upkeeper.look = d.lookOverInstallation
	d.wireLoops()
	d.auditor.onAudit = d.loops.scrub.Wake
	d.registerMetrics()
	d.reloader, err = reloader.New(reloader.Config{
		Path: d.Source, Gate: d.gate, GateKnowsWhatIsStored: true,
		Registerer: d.registry, ProbeInterval: d.KMSProbeInterval, ProviderErr: d.kms.ProviderErr,
		OnPass: func(result reloader.Result) { d.gate.Done(ctx, result) },
	})
	return err
}
