package gate

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/confirm"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// checkPast finds out, before this process first overwrites its record in the
// ledger, whether the state directory is older than that record, as after a
// restore from a backup. Then its approvals and its idea of the API server count
// for nothing, and neither does the file that it remembers, if that is gone.
func (g *Gate) checkPast(ctx context.Context, l *ledger.Ledger) (outdated bool) {
	if g.registered || g.past.Published == "" || !g.pastIsOutdated(l) {
		return false
	}
	klog.FromContext(ctx).Error(nil, "The state directory is older than this member's record in the ledger, and is not relied on")
	g.past, g.record.Overwritten = statedir.Record{}, nil
	g.Requests.dropApprovals()
	g.Rewrites.Withdraw()
	g.Tracker.Record = confirm.Record{Server: l.Members[g.cfg.Name].Server}
	if g.Published != nil {
		g.Tracker.Adopt(g.Published.Shape(), g.cfg.Now())
	}
	return true
}

func (g *Gate) pastIsOutdated(l *ledger.Ledger) bool {
	own, known := l.Members[g.cfg.Name]
	if !known {
		// Once it was removed, the others were free to move on to keys that it has never had.
		return g.Published == nil && l.Removed[g.cfg.Name] > 0
	}
	last, running := own.Published()
	if !running || own.ID != g.cfg.ID || own.Serial <= g.past.Seen[g.cfg.Name] {
		return false
	}
	remembers := func(hash string) bool {
		return hash == g.past.Published || (g.past.Pending != nil && hash == g.past.Pending.Hash)
	}
	// A crash can leave the ledger ahead too, by a file that is archived and was
	// reserved. Only a published file that is still there can show that.
	_, archived := g.cfg.Disk.Get(last.Hash)
	reserved := g.Published != nil && archived && slices.ContainsFunc(own.Running, func(s config.Shape) bool { return remembers(s.Hash) })
	return !remembers(last.Hash) && !reserved
}

// remembersTooOld reports whether the ledger shows that a later file was published than the
// one which the state directory would put back. With etcd away it returns false, because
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
