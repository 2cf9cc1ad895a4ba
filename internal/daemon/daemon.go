// Package daemon is "keyturn run": a reloader with its gate, the listeners, and
// the long work that must not hold up a pass.
package daemon

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/config/watch"
	"github.com/keyturn-project/keyturn/internal/daemon/announce"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmswatch"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/reloader"
)

type daemon struct {
	Config
	clock    clock.Clock
	dir      *statedir.Dir
	store    *ledger.Store // nil without etcd
	gate     *gate.Gate
	reloader *reloader.Reloader
	registry *prometheus.Registry

	// Each of these does one job in the background, and keeps what it found last.
	rewriter rewriter
	auditor  auditor
	notifier notifier
	upkeeper upkeeper
	sharer   sharer
	scrubber scrubber
	rotator  *rotation.Rotator
	kms      *kmswatch.Watcher
	revoked  *revoke.List
	// announcer is nil without an API server.
	announcer *announce.Announcer
	loops     loops

	// observers are told of each of the gate's snapshots.
	observers []func(*gate.Snapshot)
	// sealed is nil until the keys have been gone through, and damaged has the archive's bad files.
	sealed  atomic.Pointer[recovery.State]
	damaged atomic.Pointer[[]string]
	healths atomic.Pointer[map[string]ledger.Health]
	// fileWarnings are about the published file.
	fileWarnings atomic.Pointer[[]string]
	// logged is the headline that was logged last. It belongs to the passes.
	logged loggedHeadline
}

// Run runs the daemon until ctx ends. Only a failure to start is an error. The
// Config must have passed Validate.
func Run(ctx context.Context, cfg Config) (err error) {
	d := &daemon{Config: cfg, clock: clock.RealClock{}, registry: prometheus.NewRegistry()}
	if d.Source, err = filepath.Abs(d.Source); err != nil {
		return err
	}
	if d.dir, err = statedir.Open(cfg.StateDir, cfg.Publish); err != nil {
		return err
	}
	defer d.dir.Close()
	if len(d.ShareSecrets) > 0 || d.Schedule.Every > 0 {
		statedir.RemoveLeftoversOf(d.Source) // only then does the daemon write there
	}
	published, err := watch.New(d.dir.PublishedPath())
	if err != nil {
		return err
	}
	if err := d.wire(ctx, &disk{Dir: d.dir, ctx: ctx, file: published}); err != nil {
		return err
	}
	private, err := control.Listen(ctx, cfg.StateDir)
	if err != nil {
		return fmt.Errorf("cannot create the control socket: %w", err)
	}
	public, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		_ = private.Close()
		return fault.Wrap(err).WithHint("choose another address with --listen")
	}
	d.logStart(ctx, public.Addr())

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { serve(ctx, public, d.publicServer()) })
	wg.Go(func() { serve(ctx, private, d.controlServer()) })
	wg.Go(func() { published.Watch(ctx, d.reloader.Reload) })
	wg.Go(func() { d.reloadOnSignal(ctx) })
	for _, run := range d.background() {
		wg.Go(func() { run(ctx) })
	}
	defer tellSystemd(systemd.SdNotifyStopping)
	return d.reloader.Run(ctx)
}

func (d *daemon) logStart(ctx context.Context, addr net.Addr) {
	log := klog.FromContext(ctx)
	log.Info("Starting", "version", d.Version, "member", d.MemberName, "source", d.Source,
		"published", d.dir.PublishedPath(), "stateDir", d.StateDir, "listen", addr.String())
	if d.store == nil {
		log.Info("With no etcd flags keyturn assumes one API server, which is not safe for several, and dropping a key takes an approval")
	}
	for _, damage := range d.dir.Damage {
		log.Error(nil, "Going on without a damaged file", "detail", damage)
	}
}

func (d *daemon) reloadOnSignal(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.Reload:
			klog.FromContext(ctx).Info("Reloading on request")
			d.rescan()
		}
	}
}

// rescan makes everything look again now, whatever pause it is in.
func (d *daemon) rescan() {
	d.gate.Rescan()
	d.gate.LookAgain()
	d.gate.Trials.Retry()
	d.kms.Rescan()
	d.rewriter.doubt()
	d.loops.audit.Wake()
	d.loops.upkeep.Wake()
	d.loops.seal.Wake()
	d.loops.scrub.Wake()
	d.loops.archive.Wake()
	d.reloader.Reload()
}
