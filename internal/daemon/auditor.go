package daemon

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

const auditRetry = time.Minute

// auditor decrypts all that is stored, now and then. No step depends on it: it
// finds what went wrong outside keyturn.
type auditor struct {
	wake   signal
	again  atomic.Bool
	latest atomic.Pointer[audit]
}

type audit struct {
	*scan.Result
	at time.Time
	// hash is that of the config that the objects were read with.
	hash string
}

func (d *daemon) runAudits(ctx context.Context) {
	a := &d.auditor
	var last gate.View
	var timer *time.Timer
	for d.ScanInterval > 0 && a.wake.await(ctx) {
		view := d.gate.View()
		changed := view.Status.PublishedHash != last.Status.PublishedHash || view.Restores != last.Restores
		if view.Published == nil || !a.again.Swap(false) && !changed {
			continue
		}
		last = *view
		next := d.ScanInterval
		if err := d.audit(ctx, view); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "The periodic scan failed")
			next = min(next, auditRetry)
		}
		if timer != nil {
			timer.Stop()
		}
		timer = time.AfterFunc(next, func() {
			a.again.Store(true)
			a.wake.send()
			d.rewriter.again.Store(true)
		})
	}
}

func (d *daemon) audit(ctx context.Context, view *gate.View) error {
	defer debug.FreeOSMemory() // the daemon is about to be idle for long
	result, err := scan.Run(ctx, scan.Etcd(d.Cluster.Etcd), scan.Options{Config: view.Published, Spares: d.dir.Files()})
	if err != nil {
		return err
	}
	if result.Empty {
		return fmt.Errorf("etcd holds nothing under %s", d.Cluster.Etcd.Prefix())
	}
	latest := &audit{result, time.Now(), view.Published.Hash()}
	d.auditor.latest.Store(latest)
	if cause := latest.finding(); cause != nil {
		klog.FromContext(ctx).Error(nil, "Stored objects are unreadable", "detail", text.SafeLines(cause.Error()))
	}
	return nil
}

func (a *audit) finding() *status.Cause {
	var unreadable int64
	for _, u := range a.Usage {
		unreadable += u.Unreadable
	}
	if unreadable == 0 {
		return nil
	}
	cause := status.Waiting.Because(status.KeyMissing, "the published config cannot read %s", text.Count(unreadable, "stored object"))
	if len(a.Rescues) == 0 {
		return cause.WithHint(`"keyturn scan" names them`)
	}
	hash := text.ShortHash(a.Rescues[0].Hash)
	cause.Message += fmt.Sprintf("; archived config %s has their key %s", hash, a.Rescues[0].Key)
	return cause.WithHint(`get it with "keyturn history %s --write FILE", and add the key to the source`, hash)
}

func (a *auditor) amend(s *status.Status, view *gate.View) {
	latest := a.latest.Load()
	if latest == nil || latest.hash != s.PublishedHash {
		return
	}
	switch cause := latest.finding(); {
	case cause == nil:
	case s.Phase == status.InSync && view.Restores > 0 && len(latest.Rescues) > 0:
		s.Cause = *cause // a restore has brought back objects under a retired key
	default:
		s.Warnings = append(s.Warnings, cause.Message)
	}
}
