package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
)

const (
	// scrubPoll is the time between looks while a scrub is owed.
	scrubPoll = 15 * time.Second
	// compactionPatience is well over the two intervals of five minutes that kube-apiserver takes.
	compactionPatience = 30 * time.Minute
	// scrubRetry keeps a scrub that fails from pausing etcd again and again.
	scrubRetry = time.Hour

	nextCompaction = "the API server's next compaction, within ten minutes"
)

// scrubber keeps the cluster's record of old values in etcd's file, and clears them.
type scrubber struct {
	latest atomic.Pointer[assess.Scrub]

	// awaited has the revision that each etcd has to compact past. They were read at since,
	// for a debt whose Until was owedUntil.
	awaited   []int64
	since     time.Time
	owedUntil int64
	// failure is why the last attempt failed. No other is made before retryAt.
	failure error
	retryAt time.Time
}

// syncScrub is woken by each audit, each revocation and each change of the record.
func (d *daemon) syncScrub(ctx context.Context) time.Duration {
	s := d.snapshot()
	exposed, known := s.Exposure()
	debt, err := scrub.AmendDebt(ctx, d.store, func(debt scrub.Debt) scrub.Debt {
		if !known {
			return debt
		}
		return d.debtAfterAudit(debt, s.Audit.Revision, exposed)
	})
	if err != nil {
		d.scrubber.latest.Store(nil)
		return scrubPoll
	}
	found := &assess.Scrub{Owed: debt.Owed()}
	if d.AutoScrub {
		found.Waiting = "a scan to confirm that every object has moved"
	}
	if found.Owed && known && !exposed && !debt.Exposed && s.Rewrite.Drained {
		d.scrubber.latest.CompareAndSwap(nil, found)
		found = &assess.Scrub{Owed: true}
		found.Waiting, found.Obstacle = d.scrubIfSafe(ctx, debt)
	}
	d.scrubber.latest.Store(found)
	if found.Owed || (!known && d.ScanInterval > 0) {
		return scrubPoll
	}
	return loop.Idle
}

func (d *daemon) debtAfterAudit(debt scrub.Debt, revision int64, exposed bool) scrub.Debt {
	if debt == (scrub.Debt{}) {
		debt.Scrubbed = 1 // which creates the record, so the history is searched only once
		// kine's rows keep what was replaced however long ago.
		if d.Cluster.Etcd.HasKine() || d.mayHaveEncryptedUnrecorded() {
			debt.Until = revision
		}
	}
	if revoked := len(d.revoked.Names()); revoked > debt.Revoked {
		// A rewrite may have moved the objects before any scan saw them under the revoked key.
		debt.Revoked, debt.Until = revoked, max(debt.Until, revision)
	}
	return debt.AfterScan(revision, exposed)
}

// mayHaveEncryptedUnrecorded reports whether this machine has rewritten objects under a
// config that read plaintext. A release before the record of scrubs left no other sign.
func (d *daemon) mayHaveEncryptedUnrecorded() bool {
	rewrote := slices.ContainsFunc(d.dir.History(), func(e statedir.Event) bool { return e.Kind == statedir.Rewritten })
	return rewrote && slices.ContainsFunc(d.dir.Shapes(), func(shape config.Shape) bool { return shape.Reads("secrets", config.Plaintext) })
}

// scrubIfSafe defragments etcd once the API server's own compaction has passed the old
// values, so no watch or paged list is cut short. It returns what it is waiting for, or why it will not.
func (d *daemon) scrubIfSafe(ctx context.Context, debt scrub.Debt) (waiting string, obstacle error) {
	s, now := &d.scrubber, d.clock.Now()
	if !d.AutoScrub {
		return "", errors.New("the daemon runs with --auto-scrub=false")
	}
	if now.Before(s.retryAt) {
		return "", s.failure
	}
	opts := scrub.Options{Etcd: d.Cluster.Etcd, Timeout: scan.DefaultTimeout}
	plan, err := scrub.Run(ctx, opts)
	if err == nil {
		err = plan.CheckUnattended()
	}
	if err != nil {
		s.failure, s.retryAt = err, now.Add(4*scrubPoll)
		return "", err
	}
	if plan.HasKine() && !s.isAwaiting(debt) {
		return d.supersede(ctx, plan, opts, debt)
	}
	compacted, err := s.awaitCompaction(ctx, opts, debt, now)
	switch {
	case err != nil:
		return "", err
	case !compacted:
		return nextCompaction, nil
	case plan.Pauses() && !d.Schedule.Window.IsOpen(now):
		return fmt.Sprintf("the window %q", d.Schedule.Window), nil
	}

	opts.Apply, opts.Before = true, s.awaited
	err = d.store.Exclusively(ctx, func(ctx context.Context) error {
		if latest, err := scrub.LoadDebt(ctx, d.store); err != nil || latest != debt {
			return err // another member has seen to it, or more has been moved
		}
		klog.FromContext(ctx).Info("Scrubbing the old values of encrypted objects", "defragmenting", plan.Pauses())
		_, err := scrub.Run(ctx, opts)
		return err
	})
	if err != nil {
		s.fail(ctx, err, now)
	}
	return "etcd", err
}

// supersede is the first half of a scrub on kine, after which a compaction is all that it needs.
func (d *daemon) supersede(ctx context.Context, plan *scrub.Result, opts scrub.Options, debt scrub.Debt) (waiting string, obstacle error) {
	s := &d.scrubber
	if !d.AutoRewrite { // writing an object again also moves it to the write key
		return "", errors.New("on kine a scrub writes the objects again, and the daemon runs with --auto-rewrite=false")
	}
	if !d.Schedule.Window.IsOpen(d.clock.Now()) {
		return fmt.Sprintf("the window %q", d.Schedule.Window), nil
	}
	notice := func(message string) { klog.FromContext(ctx).Info("Scrubbing", "notice", message) }
	opts.Renew = rewrite.Options{Etcd: d.Cluster.Etcd, API: d.Cluster.API, Concurrency: d.RewriteConcurrency, QPS: d.RewriteQPS, Notice: notice}.Renew
	revisions, err := plan.Supersede(ctx, opts)
	if err != nil {
		s.fail(ctx, err, d.clock.Now())
		return "", err
	}
	s.awaited = revisions
	s.since, s.owedUntil = d.clock.Now(), debt.Until
	return nextCompaction, nil
}

// isAwaiting reports whether s.awaited is for this debt.
func (s *scrubber) isAwaiting(debt scrub.Debt) bool {
	return s.awaited != nil && s.owedUntil == debt.Until
}

// fail puts the next attempt off.
func (s *scrubber) fail(ctx context.Context, err error, now time.Time) {
	klog.FromContext(ctx).Error(err, "The scrub failed")
	s.failure, s.retryAt = err, now.Add(scrubRetry)
}

func (s *scrubber) awaitCompaction(ctx context.Context, opts scrub.Options, debt scrub.Debt, now time.Time) (compacted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	if !s.isAwaiting(debt) {
		if s.awaited, err = scrub.Revisions(ctx, opts.Etcd); err != nil {
			return false, err
		}
		s.since, s.owedUntil = now, debt.Until
	}
	compacted, err = scrub.Compacted(ctx, opts.Etcd, s.awaited)
	if err != nil {
		s.awaited = nil // after a restore, they are in the future
	} else if !compacted && now.Sub(s.since) > compactionPatience {
		err = fmt.Errorf("nothing has compacted etcd for %s", compactionPatience)
	}
	return compacted, err
}
