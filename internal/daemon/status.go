package daemon

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/utils/ptr"

	"github.com/keyturn-project/keyturn/internal/daemon/announce"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// snapshot gathers what the gate and the loops know.
func (d *daemon) snapshot() assess.Snapshot {
	now := d.gate.Snapshot()
	s := assess.Snapshot{
		Snapshot: now, Rewriter: d.rewriter.report(), Audit: d.auditor.latest.Load(), AuditFailing: d.auditor.failing.Load(),
		KMS: d.reloader.Health(), Lost: d.kms.Lost(), Share: d.sharer.view(), Schedule: (*assess.Schedule)(d.rotator.Schedule()),
		Recovery: d.Recovery, Sealed: d.sealed.Load(), Damaged: ptr.Deref(d.damaged.Load(), nil),
		Upkeep: d.upkeeper.findings(), Hazards: ptr.Deref(d.fileWarnings.Load(), nil), OpenToAll: d.openToAll(now),
		Revoked: d.revoked.Names(), Scrub: d.scrubber.latest.Load(), Healths: ptr.Deref(d.healths.Load(), nil),
		PostSwap: d.notifier.failure.Load(), Faults: slices.Clone(d.dir.Damage),
	}
	if now.Ledger != nil {
		s.Unaware = d.revoked.Lacking(now.Ledger.Names())
	}
	if d.Cluster.API != nil {
		s.CertificateEnds, _ = d.Cluster.API.CertificateExpiry()
	}
	rotations, keyIDs := d.rotator.Rotations(), d.keyIDs()
	if r := rotations.Current; r != nil {
		s.Rotation = &status.Rotation{Member: r.Member, Started: r.Started, NewKeys: r.KeyNames(), Delivered: r.WrittenBy(s.Source)}
	}
	for _, provider := range slices.Sorted(maps.Keys(keyIDs)) {
		s.KeyIDs = append(s.KeyIDs, status.KeyID{Provider: provider, ID: keyIDs[provider], Since: rotations.Since(provider, keyIDs[provider])})
	}
	return s
}

// loggedHeadline is the part of a headline whose change is worth a line in the log.
type loggedHeadline struct {
	phase  status.Phase
	reason status.Reason
	source string
}

// onSnapshot wakes the loops, and tells the log, kubectl and the other members of the headline.
func (d *daemon) onSnapshot(ctx context.Context, now *gate.Snapshot) ledger.Summary {
	for _, observe := range d.observers {
		observe(now)
	}

	snapshot := d.snapshot()
	headline := snapshot.Headline()
	d.noteFinished(ctx, now, headline)
	logged := loggedHeadline{headline.Phase, headline.Reason, now.SourceHash}
	if logged != d.logged && headline.Reason != status.SourceInvalid && headline.Reason != status.Publishing { // which are logged where they happen
		klog.FromContext(ctx).Info(string(headline.Phase), "reason", headline.Reason, "message", text.SafeLines(headline.Error()))
	}
	d.logged = logged
	if d.announcer != nil {
		d.announcer.Note(status.Status{Cause: *snapshot.Conceal(headline), SourceHash: now.SourceHash})
		d.loops.announce.Wake()
	}
	return snapshot.Summary(headline)
}

// tellHealth tells the other members of this one's conditions.
// It asks etcd only when they have changed, or etcd's copy is not what was written.
func (d *daemon) tellHealth(ctx context.Context) time.Duration {
	s := d.snapshot()
	if s.Ledger == nil || s.Ledger.Members[s.Member].Run != s.Own.Run {
		return loop.Idle // it is not a member yet
	}
	own, told := assess.Health(s), s.Healths[s.Member]
	own.Version = told.Version
	if !reflect.DeepEqual(own, told) {
		_ = d.store.PutHealth(ctx, s.Member, own) // the next pass wakes it again
	}
	return loop.Idle
}

// hearHealths reads every member's conditions.
func (d *daemon) hearHealths(ctx context.Context) time.Duration {
	healths, err := d.store.Healths(ctx)
	if err != nil {
		return recheckRetry
	}
	d.healths.Store(&healths)
	d.loops.tell.Wake()
	return loop.Idle
}

// newAnnouncer returns nil for a daemon that has no API server.
func (d *daemon) newAnnouncer() *announce.Announcer {
	if d.Cluster.API == nil {
		return nil
	}
	return announce.New(announce.Config{
		API: d.Cluster.API, Member: d.MemberName, Version: d.Version, Archive: d.dir.Archive, Clock: d.clock,
		Status: func() status.Status { return assess.ForCluster(d.snapshot()) },
	})
}
