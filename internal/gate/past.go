package gate

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/confirm"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// checkPast finds out, before this process first overwrites its record in the
// ledger, whether the state directory is older than that record, as after a
// restore from a backup. Then its approvals and its idea of the API server count
// for nothing, and neither does the file that it remembers, if that is gone.
func (g *Gate) checkPast(ctx context.Context, l *ledger.Ledger) (outdated bool) {
	own, known := l.Members[g.cfg.Name]
	last, running := own.Published()
	if g.registered || g.past.Published == "" || !known || !running || own.ID != g.cfg.ID || own.Serial <= g.past.Seen[g.cfg.Name] {
		return false
	}
	// A crash can leave the ledger ahead too, but only by a file that is archived.
	_, archived := g.cfg.Disk.Get(last.Hash)
	remembered := own.Index(g.past.Published) >= 0 || (g.past.Pending != nil && own.Index(g.past.Pending.Hash) >= 0)
	recordLost := len(g.past.Seen) == 0 // then it claims to know nothing
	if archived && (remembered || recordLost) {
		return false
	}
	klog.FromContext(ctx).Error(nil, "The state directory is older than this member's record in the ledger, and is not relied on")
	g.past, g.record.Overwritten = statedir.Record{}, nil
	g.amend(func(r *requests) { r.approved, r.rewriteFor = nil, "" })
	g.Tracker.Record = confirm.Record{Server: own.Server}
	if g.Published != nil {
		g.Tracker.Adopt(g.Published.Shape(), g.cfg.Now())
	}
	return true
}

// remembersTooOld reports whether the file that the state directory would put
// back is known not to be the last that was published. With etcd away it is not:
// the API server may be waiting for a file.
func (g *Gate) remembersTooOld(ctx context.Context) bool {
	if !g.HasEtcd || g.registered {
		return false
	}
	l, err := g.cfg.Etcd.Load(ctx)
	remembered := g.Published
	g.Published = nil
	if err == nil && g.checkPast(ctx, l) {
		return true
	}
	g.Published = remembered
	return false
}
