package daemon

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
)

// loops are all that the daemon does beside the gate's passes. One that the flags
// leave out is never run, so it is safe to wake any of them.
type loops struct {
	rotate, rewrite, moves, revocations, share *loop.Loop
	audit, kms, plugins, upkeep                *loop.Loop
	seal, archive, scrub, tell, hear           *loop.Loop
	notify, announce, systemd, credentials     *loop.Loop
}

// wireLoops says what each loop does, and which change in the gate's snapshot wakes it.
func (d *daemon) wireLoops() {
	d.loops = loops{
		rotate:      loop.New(d.rotator.Sync),
		rewrite:     loop.New(d.rewriter.sync),
		moves:       loop.New(d.syncMoves()),
		revocations: loop.New(d.syncRevocations),
		share:       loop.New(d.syncShare),
		audit:       loop.New(d.thenTell(d.auditor.sync)),
		kms:         loop.New(d.kms.Sync),
		plugins:     loop.New(d.kms.WatchPlugins),
		upkeep:      loop.New(d.thenTell(d.upkeeper.sync)),
		seal:        loop.New(d.thenTell(d.syncSeals)),
		archive:     loop.New(d.syncArchive),
		scrub:       loop.New(d.thenTell(d.syncScrub)),
		tell:        loop.New(d.tellHealth),
		hear:        loop.New(d.hearHealths),
		credentials: loop.New(d.syncCredentials),
		notify:      loop.New(d.notifier.sync),
		announce:    loop.New(d.announcer.Sync),
		systemd:     loop.New(d.syncSystemd()),
	}
	l := &d.loops
	d.observers = []func(*gate.Snapshot){
		func(*gate.Snapshot) {
			l.rotate.Wake()
			l.rewrite.Wake()
			l.tell.Wake()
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
		loop.OnChange(func(s *gate.Snapshot) bool { return s.Rewrite.Drained }, l.scrub.Wake),
		loop.OnChange(isDrained, func() {
			if isDrained(d.gate.Snapshot()) {
				l.audit.Wake()
			}
		}),
	}
}

// thenTell is for a loop whose findings are in the conditions, which the other members are told of.
func (d *daemon) thenTell(sync loop.Sync) loop.Sync {
	return func(ctx context.Context) time.Duration {
		defer d.loops.tell.Wake()
		return sync(ctx)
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
	if d.ClientCA != "" {
		run = append(run, l.credentials.Run)
	}
	if d.store == nil {
		return run
	}
	run = append(run,
		func(ctx context.Context) { d.store.Watch(ctx, d.reloader.Reload) },
		func(ctx context.Context) { d.store.WatchRecords(ctx, d.onRecord) },
		l.rewrite.Run, l.kms.Run, l.plugins.Run, l.moves.Run, l.revocations.Run, l.seal.Run, l.scrub.Run, l.tell.Run, l.hear.Run,
	)
	if d.ScanInterval > 0 {
		run = append(run, l.audit.Run)
	}
	if d.sharer.member != nil {
		run = append(run, l.share.Run)
	}
	return run
}

// onRecord wakes the loop that reads a record in etcd. An empty name stands for any record.
// That comes once a minute, so it does not wake the loops for sealing and scrubbing, which cost more.
func (d *daemon) onRecord(name string) {
	is := func(prefix string) bool { return name == "" || strings.HasPrefix(name, prefix) }
	if is(ledger.RotationRecord) || is(rotation.AgesRecord) {
		d.rotator.Outdate()
		d.loops.rotate.Wake()
	}
	for prefix, l := range map[string]*loop.Loop{ledger.RewriteRecord: d.loops.moves, revoke.Records: d.loops.revocations, share.Records: d.loops.share, ledger.HealthRecords: d.loops.hear} {
		if is(prefix) {
			l.Wake()
		}
	}
	if name != "" && (is(recovery.Records) || is(recovery.HeldRecords)) {
		d.loops.seal.Wake()
	}
	if name == scrub.DebtRecord || strings.HasPrefix(name, revoke.Records) {
		d.loops.scrub.Wake()
	}
}

// hashOf returns "" for no file.
func hashOf(f *config.File) string {
	if f == nil {
		return ""
	}
	return f.Hash()
}
