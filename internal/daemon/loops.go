package daemon

import (
	"context"
	"os"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// loops are all that the daemon does beside the gate's passes. One that the flags
// leave out is never run, so it is safe to wake any of them.
type loops struct {
	rotate, rewrite, moves, revocations, share *loop.Loop
	audit, kms, plugins, upkeep                *loop.Loop
	notify, announce, systemd                  *loop.Loop
}

// wireLoops says what each loop does, and which change in the gate's snapshot wakes it.
func (d *daemon) wireLoops() {
	d.loops = loops{
		rotate:      loop.New(d.rotator.Sync),
		rewrite:     loop.New(d.rewriter.sync),
		moves:       loop.New(d.syncMoves()),
		revocations: loop.New(d.syncRevocations),
		share:       loop.New(d.syncShare),
		audit:       loop.New(d.auditor.sync),
		kms:         loop.New(d.kms.Sync),
		plugins:     loop.New(d.kms.WatchPlugins),
		upkeep:      loop.New(d.upkeeper.sync),
		notify:      loop.New(d.notifier.sync),
		announce:    loop.New(d.announcer.Sync),
		systemd:     loop.New(d.syncSystemd()),
	}
	l := &d.loops
	d.observers = []func(*gate.Snapshot){
		func(*gate.Snapshot) {
			l.rotate.Wake()
			l.rewrite.Wake()
			if d.rewriter.outdated() {
				l.rewrite.Restart()
			}
		},
		loop.OnChange(func(s *gate.Snapshot) string { return hashOf(s.Published) }, func() {
			if published := d.gate.Snapshot().Published; published != nil {
				d.fileWarnings.Store(new(published.Warnings()))
			}
			l.kms.Wake()
			l.plugins.Restart()
		}),
		loop.OnChange(upkeepAspectOf, l.upkeep.Wake),
		loop.OnChange(shareAspectOf, l.share.Wake),
		loop.OnChange(auditAspectOf, l.audit.Wake),
		loop.OnChange(isDrained, func() {
			if isDrained(d.gate.Snapshot()) {
				l.audit.Wake()
			}
		}),
	}
}

// background returns the loops that the flags call for, and the watches in etcd that wake them.
func (d *daemon) background() []func(context.Context) {
	l := &d.loops
	watch := func(records string, wake func()) func(context.Context) {
		return func(ctx context.Context) { d.store.WatchRecords(ctx, records, wake) }
	}
	rereadRotation := func() {
		d.rotator.Outdate()
		l.rotate.Wake()
	}
	run := []func(context.Context){l.rotate.Run, l.notify.Run}
	if os.Getenv("NOTIFY_SOCKET") != "" {
		run = append(run, l.systemd.Run)
	}
	if d.Cluster.API != nil {
		run = append(run, l.upkeep.Run, l.announce.Run)
	}
	if d.store == nil {
		return run
	}
	run = append(run,
		func(ctx context.Context) { d.store.Watch(ctx, d.reloader.Reload) },
		l.rewrite.Run, l.kms.Run, l.plugins.Run,
		l.moves.Run, watch(ledger.RewriteRecord, l.moves.Wake),
		l.revocations.Run, watch(revoke.Records, l.revocations.Wake),
		watch(ledger.RotationRecord, rereadRotation), // which the ages are read with
	)
	if d.ScanInterval > 0 {
		run = append(run, l.audit.Run)
	}
	if d.sharer.member != nil {
		run = append(run, l.share.Run, watch(share.Records, l.share.Wake))
	}
	return run
}

// hashOf returns "" for no file.
func hashOf(f *config.File) string {
	if f == nil {
		return ""
	}
	return f.Hash()
}
