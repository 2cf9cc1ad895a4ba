package daemon

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const auditRetry = time.Minute

// auditor decrypts all that is stored, now and then. No step depends on it: it
// finds what went wrong outside keyturn.
type auditor struct {
	clock    clock.PassiveClock
	interval time.Duration
	snapshot func() *gate.Snapshot
	scan     func(context.Context, *config.File) (*scan.Result, error)
	// onDue is called when the interval has passed.
	onDue func()
	// onAudit, if set, is called after each audit.
	onAudit func()

	// due is when the next audit is, unless something brings it forward.
	due    time.Time
	latest atomic.Pointer[assess.Audit]
	// failing means that an audit has failed since latest.
	failing atomic.Bool
}

// scanAll decrypts every stored object with the published file.
func (d *daemon) scanAll(ctx context.Context, published *config.File) (*scan.Result, error) {
	result, err := scan.Run(ctx, scan.Etcd(d.Cluster.Etcd), scan.Options{Config: published, Spares: d.dir.Files(), ListCRDs: true})
	d.kms.Audited(result)
	return result, err
}

// auditAspect is the part of a snapshot whose change calls for an audit.
type auditAspect struct {
	published string
	restores  int64
}

func auditAspectOf(s *gate.Snapshot) auditAspect { return auditAspect{hashOf(s.Published), s.Restores} }

// sync audits, once there is a published file.
func (a *auditor) sync(ctx context.Context) time.Duration {
	s := a.snapshot()
	if s.Published == nil {
		return loop.Idle
	}
	if !a.due.IsZero() && !a.clock.Now().Before(a.due) {
		a.onDue()
	}
	next := a.interval
	err := a.audit(ctx, s)
	a.failing.Store(err != nil)
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "The periodic scan failed")
		if !kmsclient.IsFragile(err) {
			next = min(next, auditRetry)
		}
	}
	if a.onAudit != nil {
		a.onAudit()
	}
	a.due = a.clock.Now().Add(next)
	return next
}

func (a *auditor) audit(ctx context.Context, s *gate.Snapshot) error {
	defer releaseMemory()
	result, err := a.scan(ctx, s.Published)
	if err != nil {
		return err
	}
	if result.Empty {
		return errors.New("etcd holds nothing under the API server's prefix")
	}
	latest := &assess.Audit{Result: result, At: a.clock.Now(), Hash: s.Published.Hash(), Restores: s.Restores}
	a.latest.Store(latest)
	if cause := (&checks.Facts{Scan: result}).Unreadable(); cause != nil {
		klog.FromContext(ctx).Error(nil, "Stored objects are unreadable", "detail", text.SafeLines(cause.Error()))
	}
	return nil
}

// isDrained reports whether no write under another key can land any more, which
// is worth an audit. The wait for a Lease after each start changes nothing that
// is stored, so it is left out: its end would have everything decrypted twice.
func isDrained(s *gate.Snapshot) bool {
	if s.Rewrite.Blocked == nil || s.Rewrite.Blocked.Reason != status.Verifying {
		return s.Rewrite.Drained
	}
	in := s.Survey.Input
	in.FailedPremise = nil
	_, drained := plan.Rewritable(in)
	return drained
}

// releaseMemory is for the end of a scan, after which the daemon is idle for long.
func releaseMemory() {
	runtime.GC() // gRPC's pooled buffers outlast one collection
	debug.FreeOSMemory()
}
