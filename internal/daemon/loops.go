package daemon

import (
	"context"
	"os"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// loops are all that the daemon does beside the gate's passes. One that the flags
// leave out is never run, so it is safe to wake any of them.
type loops struct {
	rotate, rewrite, moves, revocations, share *loop.Loop
	audit, kms, plugins, upkeep                *loop.Loop
	seal, archive                              *loop.Loop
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
		seal:        loop.New(d.syncSeals),
		archive:     loop.New(d.syncArchive),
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
		loop.OnChange(auditAspectOf, l.seal.Wake),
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
	run := []func(context.Context){l.rotate.Run, l.notify.Run, l.archive.Run}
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
		func(ctx context.Context) { d.store.WatchRecords(ctx, d.onRecord) },
		l.rewrite.Run, l.kms.Run, l.plugins.Run, l.moves.Run, l.revocations.Run, l.seal.Run,
	)
	if d.ScanInterval > 0 {
		run = append(run, l.audit.Run)
	}
	if d.sharer.member != nil {
		run = append(run, l.share.Run)
	}
	return run
}

// onRecord wakes the loop that reads a record in etcd. An empty name stands for any
// record, and comes once a minute, which is too often to read all the sealed keys.
func (d *daemon) onRecord(name string) {
	is := func(prefix string) bool { return name == "" || strings.HasPrefix(name, prefix) }
	if is(ledger.RotationRecord) || is(rotation.AgesRecord) {
		d.rotator.Outdate()
		d.loops.rotate.Wake()
	}
	for prefix, l := range map[string]*loop.Loop{ledger.RewriteRecord: d.loops.moves, revoke.Records: d.loops.revocations, share.Records: d.loops.share} {
		if is(prefix) {
			l.Wake()
		}
	}
	if name != "" && (is(recovery.Records) || is(recovery.HeldRecords)) {
		d.loops.seal.Wake()
	}
}

// hashOf returns "" for no file.
func hashOf(f *config.File) string {
	if f == nil {
		return ""
	}
	return f.Hash()
}
